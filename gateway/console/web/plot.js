// A line for each row of a tensor.

import { div, h, svg } from "./dom.js";
import { count } from "./format.js";
import { range } from "./range.js";
import { note } from "./widgets.js";

export const MOST_LINES = 8;
const [WIDTH, HEIGHT] = [1000, 300];

/**
 * Where many values share a step across, it draws their least and greatest, so no peak is lost.
 * @param {Value[]} data @param {number} start @param {number} length @param {(value: number) => number} y
 */
function line(data, start, length, y) {
  const steps = Math.min(length, WIDTH);
  const edge = (/** @type {number} */ step) => start + Math.floor((step * length) / steps);
  let [path, pen] = ["", "M"];
  for (let step = 0; step < steps; step++) {
    const { least, most } = range(data, edge(step), edge(step + 1));
    const x = ((step * WIDTH) / (steps - 1)).toFixed(1);
    if (least <= most) path += `${pen}${x} ${y(least).toFixed(1)}V${y(most).toFixed(1)}`;
    pen = least <= most ? "L" : "M";
  }
  return path;
}

/** Round values that enclose a range, from the top down. @param {number} least @param {number} most */
function ticks(least, most) {
  const rough = most / 5 - least / 5 || Math.abs(most) || 1;
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * ([1, 2, 5].find((it) => it * power >= rough) ?? 10);
  const [low, high] = [Math.floor(least / step), Math.ceil(most / step)];
  return Array.from({ length: Math.max(high - low, 1) + 1 }, (_, down) => (high - down) * step);
}

/** @param {Tensor} tensor */
export function plot({ shape, data }) {
  const length = shape.findLast((extent) => extent > 1) ?? 1;
  const lines = Math.min(data.length / length, MOST_LINES);
  const { least, most } = range(data, 0, lines * length);
  if (least > most) return note("It has no finite value to plot.");
  const marks = ticks(least, most);
  const [top, bottom] = [marks[0], marks[marks.length - 1]];
  const y = (/** @type {number} */ value) => (HEIGHT * (top - value)) / (top - bottom);
  const indices = [...Array(lines).keys()];
  const drawing = svg(
    "svg",
    {
      viewBox: `0 0 ${WIDTH} ${HEIGHT}`,
      preserveAspectRatio: "none",
      role: "img",
      "aria-label": `Values from ${least} to ${most}`,
    },
    svg("path", { class: "rule", d: marks.map((it) => `M0 ${y(it)}H${WIDTH}`).join("") }),
    indices.map((row) =>
      svg("path", { class: `series-${row}`, d: line(data, row * length, length, y) }),
    ),
  );
  const labels = marks.map((it) => h("span", {}, String(Number(it.toPrecision(12)))));
  const hidden = data.length / length - lines;
  return [
    div(
      "plot",
      div("up", labels),
      drawing,
      div("across", h("span", {}, "0"), h("span", {}, count(length - 1))),
    ),
    lines > 1 &&
      div(
        "tools legend",
        indices.map((row) => h("span", { class: `series-${row}` }, `row ${row}`)),
        hidden > 0 && note(`and ${count(hidden)} more, not drawn`),
      ),
  ];
}
