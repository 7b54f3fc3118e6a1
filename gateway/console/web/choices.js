// What the planner weighed, and what it chose.

import { div, h } from "./dom.js";
import { duration } from "./format.js";
import { badge, bar } from "./widgets.js";

/** @param {string} title @param {Choice[]} all @param {string[]} chosen */
function weighed(title, all, chosen) {
  const dearest = Math.max(1, ...all.map((it) => it.cost_ns ?? 0));
  const rows = all.map(({ candidate, device, cost_ns: cost, measured, refused }) => {
    const name = candidate ?? device ?? "";
    const isChosen = chosen.includes(name);
    const label = h("span", {}, name, " ", isChosen && badge("chosen"));
    if (refused) return div("span", label, h("span", { class: "note wide" }, refused));
    const figure = h("span", {}, `${measured ? "" : "≈ "}${duration(cost ?? 0)}`);
    return div("span", label, bar(0, (cost ?? 0) / dearest, isChosen ? "" : "faint"), figure);
  });
  const legend = h("span", { class: "note" }, "≈ is an estimate");
  return all.length > 0 && h("section", { class: "spans" }, h("h3", {}, title, legend), rows);
}

/** @param {Trace} trace */
export const choices = (trace) => [
  weighed("Devices", trace.placement, [trace.device]),
  weighed(`Candidates on ${trace.device}`, trace.considered, trace.candidates),
];
