extern "C" __global__ __launch_bounds__(256, 2) void
run(const u8* b0, u8* b1, u32 a0, u32 a1, u32 a2, u32 first_group) {
  const u32 item = threadIdx.x, group = first_group + blockIdx.x;
  follow_previous_kernel();
  u32 v0 = item / 16u;
  u32 v1 = item % 16u;
  u32 v2 = group * 16u;
  u32 v3 = v2 + v0;
  u32 v4 = v3 < a0 ? v3 : a0;
  bool v5 = a0 < v3;
  bool v6 = !v5;
  u32 v7 = v6 ? a1 : 0u;
  u32 v8 = v1;
  f32 v9 = f32_from_bits(0xff800000u);
  for (;;) {
    bool v10 = v8 < v7;
    if (!v10) {
      break;
    }
    u32 v11 = v4 * a2;
    u32 v12 = v11 + v8;
    f32 v13 = *((f32*)b0 + v12);
    f32 v14 = v9 > v13 || v9 != v9 ? v9 : v13;
    u32 v15 = v8 + 16u;
    v8 = v15;
    v9 = v14;
  }
  f32 v16 = (f32)__shfl_xor_sync(~0u, (f32)v9, 1);
  f32 v17 = v9 > v16 || v9 != v9 ? v9 : v16;
  f32 v18 = (f32)__shfl_xor_sync(~0u, (f32)v17, 2);
  f32 v19 = v17 > v18 || v17 != v17 ? v17 : v18;
  f32 v20 = (f32)__shfl_xor_sync(~0u, (f32)v19, 4);
  f32 v21 = v19 > v20 || v19 != v19 ? v19 : v20;
  f32 v22 = (f32)__shfl_xor_sync(~0u, (f32)v21, 8);
  f32 v23 = v21 > v22 || v21 != v21 ? v21 : v22;
  u32 v24 = v6 ? a1 : 0u;
  u32 v25 = v1;
  f32 v26 = 0.0f;
  for (;;) {
    bool v27 = v25 < v24;
    if (!v27) {
      break;
    }
    u32 v28 = v4 * a2;
    u32 v29 = v28 + v25;
    f32 v30 = *((f32*)b0 + v29);
    f32 v31 = v30 - v23;
    f32 v32 = expf(v31);
    f32 v33 = v26 + v32;
    u32 v34 = v25 + 16u;
    v25 = v34;
    v26 = v33;
  }
  f32 v35 = (f32)__shfl_xor_sync(~0u, (f32)v26, 1);
  f32 v36 = v26 + v35;
  f32 v37 = (f32)__shfl_xor_sync(~0u, (f32)v36, 2);
  f32 v38 = v36 + v37;
  f32 v39 = (f32)__shfl_xor_sync(~0u, (f32)v38, 4);
  f32 v40 = v38 + v39;
  f32 v41 = (f32)__shfl_xor_sync(~0u, (f32)v40, 8);
  f32 v42 = v40 + v41;
  u32 v43 = v6 ? a1 : 0u;
  u32 v44 = v1;
  for (;;) {
    bool v45 = v44 < v43;
    if (!v45) {
      break;
    }
    u32 v46 = v4 * a2;
    u32 v47 = v46 + v44;
    f32 v48 = *((f32*)b0 + v47);
    f32 v49 = v48 - v23;
    f32 v50 = expf(v49);
    f32 v51 = v50 / v42;
    u32 v52 = v4 * a2;
    u32 v53 = v52 + v44;
    *((f32*)b1 + v53) = v51;
    u32 v54 = v44 + 16u;
    v44 = v54;
  }
  bool v55 = v1 == 0u;
  bool v56 = v6 & v55;
}
