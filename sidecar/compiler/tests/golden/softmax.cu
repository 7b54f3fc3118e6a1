extern "C" __global__ __launch_bounds__(256) void
run(const u8* b0, u8* b1, u32 a0, u32 a1, u32 a2) {
  const u32 item = threadIdx.x, group = blockIdx.x;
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
    u32 v10 = v8;
    f32 v11 = v9;
    bool v12 = v10 < v7;
    bool v13 = !v12;
    if (v13) {
      break;
    }
    u32 v14 = v4 * a2;
    u32 v15 = v14 + v10;
    f32 v16 = *((f32*)b0 + v15);
    f32 v17 = v11 > v16 || v11 != v11 ? v11 : v16;
    u32 v18 = v10 + 16u;
    v8 = v18;
    v9 = v17;
  }
  f32 v19 = (f32)__shfl_xor_sync(~0u, (f32)v9, 1);
  f32 v20 = v9 > v19 || v9 != v9 ? v9 : v19;
  f32 v21 = (f32)__shfl_xor_sync(~0u, (f32)v20, 2);
  f32 v22 = v20 > v21 || v20 != v20 ? v20 : v21;
  f32 v23 = (f32)__shfl_xor_sync(~0u, (f32)v22, 4);
  f32 v24 = v22 > v23 || v22 != v22 ? v22 : v23;
  f32 v25 = (f32)__shfl_xor_sync(~0u, (f32)v24, 8);
  f32 v26 = v24 > v25 || v24 != v24 ? v24 : v25;
  u32 v27 = v6 ? a1 : 0u;
  u32 v28 = v1;
  f32 v29 = 0.0f;
  for (;;) {
    u32 v30 = v28;
    f32 v31 = v29;
    bool v32 = v30 < v27;
    bool v33 = !v32;
    if (v33) {
      break;
    }
    u32 v34 = v4 * a2;
    u32 v35 = v34 + v30;
    f32 v36 = *((f32*)b0 + v35);
    f32 v37 = v36 - v26;
    f32 v38 = expf(v37);
    f32 v39 = v31 + v38;
    u32 v40 = v30 + 16u;
    v28 = v40;
    v29 = v39;
  }
  f32 v41 = (f32)__shfl_xor_sync(~0u, (f32)v29, 1);
  f32 v42 = v29 + v41;
  f32 v43 = (f32)__shfl_xor_sync(~0u, (f32)v42, 2);
  f32 v44 = v42 + v43;
  f32 v45 = (f32)__shfl_xor_sync(~0u, (f32)v44, 4);
  f32 v46 = v44 + v45;
  f32 v47 = (f32)__shfl_xor_sync(~0u, (f32)v46, 8);
  f32 v48 = v46 + v47;
  u32 v49 = v6 ? a1 : 0u;
  u32 v50 = v1;
  for (;;) {
    u32 v51 = v50;
    bool v52 = v51 < v49;
    bool v53 = !v52;
    if (v53) {
      break;
    }
    u32 v54 = v4 * a2;
    u32 v55 = v54 + v51;
    f32 v56 = *((f32*)b0 + v55);
    f32 v57 = v56 - v26;
    f32 v58 = expf(v57);
    f32 v59 = v58 / v48;
    u32 v60 = v4 * a2;
    u32 v61 = v60 + v51;
    *((f32*)b1 + v61) = v59;
    u32 v62 = v51 + 16u;
    v50 = v62;
  }
  bool v63 = v1 == 0u;
  bool v64 = v6 & v63;
  if (v64) {
  }
}
