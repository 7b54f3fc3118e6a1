// Reads of the host's flag cross the bus one at a time, so one work-item of the whole device makes
// one about every 130 microseconds. The first word of `seen` says when that last was, or that the
// flag was set. Each multiprocessor keeps its own copy, since one word could not serve them all.
FUNCTION bool is_stopped(volatile u32* seen, volatile u32* asked) {
  const u32 STOPPED = ~0u;
  u32 now, unit;
  asm volatile("mov.u32 %0, %%globaltimer_lo;" : "=r"(now));
  asm volatile("mov.u32 %0, %%smid;" : "=r"(unit));
  volatile u32* own = seen + (unit % 255 + 1) * 8;
  now >>= 17;
  u32 last = *own;
  if (last == now || last == STOPPED) return last == STOPPED;
  *own = now;
  last = *seen;
  if (last != STOPPED) {
    bool leads = __ffs(__activemask()) == threadIdx.x % 32 + 1;
    if (last == now || !leads || atomicCAS((u32*)seen, last, now) != last || !*asked) return false;
    *seen = STOPPED;
  }
  *own = STOPPED;
  return true;
}
