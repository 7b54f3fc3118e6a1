kernel __attribute__((reqd_work_group_size(256, 1, 1))) void
run(global const u8* b0, u64 offset0, global const u8* b1, u64 offset1, global u8* b2, u64 offset2, u32 a0) {
  const u32 item = get_local_id(0);
  const u32 group = get_global_offset(0) / get_local_size(0) + get_group_id(0);
  b0 += offset0;
  b1 += offset1;
  b2 += offset2;
  u32 v0 = group * 256u;
  u32 v1 = v0 + item;
  bool v2 = v1 < a0;
  if (v2) {
    i8 v3 = *((global i8*)b0 + v1);
    i8 v4 = *((global i8*)b1 + v1);
    i8 v5 = v4 == 0 ? 0 : v4 == -1 ? (i8)((u32)0 - (u32)v3) : v3 / v4;
    *((global i8*)b2 + v1) = v5;
  }
}
