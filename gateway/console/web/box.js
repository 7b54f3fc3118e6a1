// One box of a graph, with what a trace says of its node.

import { h, svg } from "./dom.js";
import { clipped, count, duration, pretty } from "./format.js";
import { badge, note } from "./widgets.js";

/** @typedef {import("./layout.js").Box} Box */

export const [WIDTH, HEIGHT] = [132, 46];

/** A model's names are paths, which differ at their ends. @param {string} name */
const ending = (name) => (name.length > 18 ? `…${name.slice(-17)}` : name);

/** @param {Kernel[]} kernels */
const total = (kernels) => kernels.reduce((sum, it) => sum + it.device_ns, 0);

/** Where a library does a part of a node, it does the main part. @param {Kernel[]} kernels */
export const candidateOf = (kernels) =>
  (kernels.find((it) => it.candidate.endsWith("library")) ?? kernels[0]).candidate;

/** @param {Box} box @param {number} slowestNs Of all the nodes. */
function work({ kernels }, slowestNs) {
  if (!kernels.length) return [];
  const ns = total(kernels);
  const name = candidateOf(kernels).replace(/^provider-|-native-cpu|-runtime|^cpu-/, "");
  const width = Math.max(2, ((WIDTH - 14) * ns) / slowestNs);
  return [
    svg("text", { y: 38, class: "candidate" }, `${name} ${duration(ns)}`),
    svg("rect", { class: "share", x: 7 - WIDTH / 2, y: HEIGHT - 4, width, height: 3, rx: 1.5 }),
  ];
}

/** @param {Box[]} boxes */
export const slowest = (boxes) => boxes.reduce((most, it) => Math.max(most, total(it.kernels)), 1);

/** @param {Box} box @param {number} slowestNs */
export function drawn(box, slowestNs) {
  const [isNode, top] = [box.kind === "node", box.kernels.length ? 14 : 20];
  return svg(
    "g",
    { class: box.kind, "data-candidate": box.kernels.length > 0 && candidateOf(box.kernels) },
    svg("rect", { x: -WIDTH / 2, width: WIDTH, height: HEIGHT, rx: isNode ? 7 : HEIGHT / 2 }),
    svg("text", { y: top, class: "title" }, isNode ? clipped(box.title, 17) : ending(box.title)),
    svg(
      "text",
      { y: top + 12, class: "subtitle" },
      isNode ? ending(box.subtitle) : clipped(box.subtitle, 18),
    ),
    work(box, slowestNs),
  );
}

/** @param {Kernel} it */
function kernelLine({ kernel, candidate, device_ns: ns, nodes }) {
  const shared = nodes.length > 1 ? `, shared by ${count(nodes.length)} nodes` : "";
  return h("p", {}, badge(candidate, "chosen"), ` ${kernel}: ${duration(ns)}${shared}`);
}

/** @param {Box} box @param {boolean} isTraced Whether all the wave's kernels are known. */
export const details = (box, isTraced) => [
  box.kernels.slice(0, 8).map(kernelLine),
  isTraced && box.kind === "node" && !box.kernels.length && note("No kernel was needed for it."),
  h("pre", { class: "text" }, clipped(pretty(box.about, 0), 2000)),
];
