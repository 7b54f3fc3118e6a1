// The seven stages in host time, beside device time. The two are never added: they can overlap.

import { div, h } from "./dom.js";
import { count, duration } from "./format.js";
import { bar, facts, note } from "./widgets.js";

const BEFORE = [
  "contract-validate-and-reserve",
  "backing-and-input-encode",
  "provider-node-encode",
];
const ENCLOSING = "lane-reserve-submit-and-arm";
const ENCLOSED = ["lane-reserve", "device-runtime-submit", "completion-arm"];
const SHOWN_KERNELS = 12;

/** @typedef {{name: string, ns: number, start: number, kind: string}} Span */

/** @param {[string, number][]} parts @param {number} start @param {string} kind @returns {Span[]} */
const inTurn = (parts, start, kind) =>
  parts.map(([name, ns]) => ({ name, ns, start: (start += ns) - ns, kind }));

/** Each kernel, or where there are many, the sum of each kind. @param {Trace} trace */
function kernelTimes({ kernels }) {
  const groups =
    kernels.length > SHOWN_KERNELS
      ? [...Map.groupBy(kernels, (it) => it.kernel).values()]
      : kernels.map((it) => [it]);
  return groups.map((group) => {
    const name = group[0].kernel + (group.length > 1 ? ` × ${count(group.length)}` : "");
    return /** @type {[string, number]} */ ([
      name,
      group.reduce((sum, it) => sum + it.device_ns, 0),
    ]);
  });
}

/** Each section has its own scale. @param {string} title @param {string} aside @param {Span[]} spans */
function section(title, aside, spans) {
  const scale = Math.max(1, ...spans.map((it) => it.start + it.ns));
  const row = (/** @type {Span} */ { name, ns, start, kind }) =>
    div(
      `span ${kind}`,
      h("span", {}, name),
      bar(start / scale, ns / scale, kind),
      h("span", {}, duration(ns)),
    );
  const head = h("h3", {}, title, h("span", { class: "note" }, aside));
  return h("section", { class: "spans", "aria-label": title }, head, spans.map(row));
}

/** @param {Trace} trace */
export function timeline(trace) {
  /** @param {string[]} names @returns {[string, number][]} */
  const stages = (names) => names.map((name) => [name, trace.host_ns[name]]);
  const outer = inTurn(stages([...BEFORE, ENCLOSING]), 0, "");
  const last = outer[BEFORE.length];
  const hostNs = last.start + last.ns;
  const host = [...outer, ...inTurn(stages(ENCLOSED), last.start, "inner")];
  const kernels = inTurn(kernelTimes(trace), 0, "device");
  return [
    section("Side by side", "They can overlap, so they are not added.", [
      { name: "Host", ns: hostNs, start: 0, kind: "" },
      { name: "Device", ns: trace.device_ns, start: 0, kind: "device" },
    ]),
    section("Host stages", `of ${duration(hostNs)}`, host),
    kernels.length > 0 && section("Kernels", `of ${duration(trace.device_ns)}`, kernels),
    facts([
      ["Wait for a lane", duration(trace.queued_ns)],
      ["Jobs in the batch", count(trace.batch_size)],
      ["Graph update", trace.graph_update ?? "none"],
    ]),
    trace.unbatchable && note(`Its jobs always run alone: ${trace.unbatchable}`),
  ];
}
