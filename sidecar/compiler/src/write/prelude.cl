#ifdef cl_khr_int64_base_atomics
#pragma OPENCL EXTENSION cl_khr_int64_base_atomics : enable
#endif
typedef char i8;
typedef short i16;
typedef int i32;
typedef long i64;
typedef uchar u8;
typedef ushort u16, f16, bf16;
typedef uint u32;
typedef ulong u64;
typedef float f32;
typedef uint2 u32x2;
typedef uint4 u32x4;
typedef ulong2 u64x2;
#define f64 double
#define FUNCTION static inline
#define make_u32x2 (uint2)
#define make_u32x4 (uint4)
#define make_u64x2 (ulong2)
#define f32_from_bits as_float
#define f32_to_bits as_uint
#define f64_from_bits as_double
#define f64_to_bits as_ulong
#define multiply_high mul_hi
#define fast_exp native_exp
#define fast_log native_log
#define fast_divide native_divide

FUNCTION f32 widen_f16(f16 x) {
  return vload_half(0, (const half*)&x);
}

FUNCTION f16 narrow_f16(f32 x) {
  f16 narrow;
  vstore_half_rte(x, 0, (half*)&narrow);
  return narrow;
}

