extern "C" __global__ __launch_bounds__(256, 2) void
run(const u8* b0, const u8* b1, u8* b2, u32 a0, u32 a1, u32 a2, u32 a3, u32 a4, u32 first_group) {
  const u32 item = threadIdx.x, group = first_group + blockIdx.x;
  follow_previous_kernel();
  u32 v0 = group * 256u;
  u32 v1 = v0 + item;
  bool v2 = v1 < a0;
  if (v2) {
    u32 v3 = v1 * 2u;
    u32 v4 = multiply_high(v3, a2);
    u32 v5 = v4 + v3;
    u32 v6 = a3 < 32 ? v5 >> a3 : 0;
    u32 v7 = v6 * a1;
    u32 v8 = v3 - v7;
    u32 v9 = v6 * a4;
    u32 v10 = v9 + v8;
    u64x2 w11 = *(u64x2*)((f64*)b0 + v10);
    f64 v11 = f64_from_bits(w11.x);
    f64 v12 = f64_from_bits(w11.y);
    u64x2 w13 = *(u64x2*)((f64*)b1 + v8);
    f64 v13 = f64_from_bits(w13.x);
    f64 v14 = f64_from_bits(w13.y);
    f64 v15 = v11 / v13;
    f64 v16 = v12 / v14;
    u32 v17 = v6 * a4;
    u32 v18 = v17 + v8;
    *(u64x2*)((f64*)b2 + v18) = make_u64x2(f64_to_bits(v15), f64_to_bits(v16));
  }
}
