typedef signed char i8;
typedef short i16;
typedef int i32;
typedef long long i64;
typedef unsigned char u8;
typedef unsigned short u16, f16, bf16;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef float f32;
typedef double f64;
typedef uint2 u32x2;
typedef uint4 u32x4;
typedef ulonglong2 u64x2;
#define FUNCTION static __device__ __forceinline__
#define make_u32x2 make_uint2
#define make_u32x4 make_uint4
#define make_u64x2 make_ulonglong2
#define f32_from_bits __uint_as_float
#define f32_to_bits __float_as_uint
#define f64_from_bits(bits) __longlong_as_double((i64)(bits))
#define f64_to_bits(x) (u64)__double_as_longlong(x)
#define multiply_high __umulhi
#define fast_exp __expf
#define fast_log __logf
#define fast_divide __fdividef
#define MATRIX_STEP(T, s0, s1, s2, s3, a0, a1, a2, a3, b0, b1)                \
  asm volatile("mma.sync.aligned.m16n8k16.row.col.f32." #T "." #T ".f32 "     \
               "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
               : "+f"(s0), "+f"(s1), "+f"(s2), "+f"(s3)                       \
               : "r"(a0), "r"(a1), "r"(a2), "r"(a3), "r"(b0), "r"(b1))

FUNCTION f32 widen_f16(f16 x) {
  f32 wide;
  asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(x));
  return wide;
}

FUNCTION f16 narrow_f16(f32 x) {
  f16 narrow;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(narrow) : "f"(x));
  return narrow;
}

// One instruction, where `exp2f` takes three more to make subnormal results.
FUNCTION f32 exp2_f32(f32 x) {
  f32 power;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(x));
  return power;
}

// Shorter than `erff`, which spends nearly half of its instructions on selecting coefficients.
// Minimax fits: of erf(x) / x - 1 in x * x, and of log2(erfc(x)) from 0.875 on.
FUNCTION f32 erf_f32(f32 x) {
  f32 s = x * x, t = fabsf(x);
  f32 near = fmaf(fmaf(-6.2031846e-4f, s, 5.0321687e-3f), s, -2.6791455e-2f);
  near = fmaf(fmaf(fmaf(near, s, 0.11282455f), s, -0.3761255f), s, 0.12837917f);
  f32 far = fmaf(fmaf(-2.9653096e-5f, t, 6.1779784e-4f), t, -5.97413e-3f);
  far = fmaf(fmaf(fmaf(far, t, 3.6125798e-2f), t, -0.15604f), t, -0.91388464f);
  far = fmaf(fmaf(far, t, -1.6294678f), t, 2.359742e-4f);
  near = fmaf(near, x, x);
  far = copysignf(1.0f - exp2_f32(far), x);
  return t >= 0.875f ? far : near;
}

// Under programmatic dependent launch a kernel starts early, and waits here for its inputs.
// Letting the next one start halves the rate at which workgroups do, so a large grid does not.
FUNCTION void follow_previous_kernel() {
#if __CUDA_ARCH__ >= 900
  if (gridDim.x <= 1024) asm volatile("griddepcontrol.launch_dependents;");
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

