FUNCTION f32 widen_bf16(bf16 x) {
  return f32_from_bits((u32)x << 16);
}

FUNCTION bf16 narrow_bf16(f32 x) {
  u32 bits = f32_to_bits(x);
  u32 nearest_even = bits + 0x7fffu + (bits >> 16 & 1u);
  return (bf16)((x != x ? bits | 0x400000u : nearest_even) >> 16);
}

FUNCTION u64 unsigned_power(u64 base, u64 exponent) {
  u64 power = 1;
  for (; exponent != 0; exponent >>= 1) {
    power *= exponent & 1 ? base : 1;
    base *= base;
  }
  return power;
}

FUNCTION u64 signed_power(i64 base, i64 exponent) {
  return exponent < 0 && base != 1 && base != -1 ? 0 : unsigned_power(base, exponent);
}

