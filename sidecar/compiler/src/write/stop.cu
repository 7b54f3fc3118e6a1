// Reading the host's flag crosses the bus, so about one work-item does it every 130 microseconds,
// for all. `seen[0]` is what was read, and `seen[1]` is when.
FUNCTION bool is_stopped(volatile u32* seen, volatile u32* asked) {
  u32 now;
  asm volatile("mov.u32 %0, %%globaltimer_lo;" : "=r"(now));
  if (seen[0]) return true;
  if (seen[1] == now >> 17) return false;
  seen[1] = now >> 17;
  if (!*asked) return false;
  seen[0] = 1;
  return true;
}
