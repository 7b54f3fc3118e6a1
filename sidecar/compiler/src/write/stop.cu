// Reading the host's flag crosses the bus, so each multiprocessor does it about every 130
// microseconds. Its own word of `seen` says when it last did, or that the flag was set.
FUNCTION bool is_stopped(volatile u32* seen, volatile u32* asked) {
  u32 now, unit;
  asm volatile("mov.u32 %0, %%globaltimer_lo;" : "=r"(now));
  asm volatile("mov.u32 %0, %%smid;" : "=r"(unit));
  seen += unit % 256 * 8;
  u32 last = *seen;
  if (last == now >> 17 || last == ~0u) return last == ~0u;
  *seen = now >> 17;
  if (!*asked) return false;
  *seen = ~0u;
  return true;
}
