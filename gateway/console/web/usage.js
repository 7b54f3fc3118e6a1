// A tenant's use, and its quota.

import { json } from "./api.js";
import { div, h } from "./dom.js";
import { bytes, count, duration } from "./format.js";
import { bar, card, facts, heading } from "./widgets.js";

/** @param {string} name A field of a quota. @param {number | null} value */
export function limit(name, value) {
  if (value === null || value >= Number.MAX_SAFE_INTEGER) return "no limit";
  if (name.endsWith("_bytes")) return bytes(value);
  return /_ms(_|$)/.test(name) ? duration(value * 1e6) : count(value);
}

/** @param {Usage} usage */
export function usageCards(usage) {
  const meters = [
    ["Stored", "stored_bytes", "stored_bytes"],
    ["Device memory", "reserved_bytes", "memory_bytes"],
    ["Gateway memory", "host_memory_bytes", "host_memory_bytes"],
    ["Running jobs", "running_jobs", "concurrent_jobs"],
  ].map(([title, used, bound]) => {
    const figure = `${limit(bound, usage[used])} / ${limit(bound, usage.quota[bound])}`;
    return div(
      "span",
      h("span", {}, title),
      bar(0, usage[used] / Number(usage.quota[bound])),
      h("span", {}, figure),
    );
  });
  const totals = facts([
    ["Jobs", count(usage.jobs)],
    ["Failed", count(usage.failed_jobs)],
    ["Device time", duration(usage.device_ns)],
    ["Guest time", duration(usage.guest_ns)],
    ["Compiling", duration(usage.compile_ns)],
    ["Device memory", `${bytes(usage.device_byte_seconds)}·s`],
    ["Storage", `${bytes(usage.stored_byte_seconds / 3600)}·h`],
  ]);
  return [card("So far", totals), card("Now", div("spans", meters))];
}

/** @type {Page} */
export async function usagePage() {
  /** @type {Usage} */
  const usage = await json("usage");
  const quota = facts(
    Object.entries(usage.quota).map(([name, value]) => [name, limit(name, value)]),
  );
  return [heading("Usage"), usageCards(usage), card("Quota", quota)];
}
