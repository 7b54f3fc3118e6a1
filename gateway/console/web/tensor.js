// A tensor as a table, a plot or a picture. Each draws only as much as can be seen.

import { div, fill, h } from "./dom.js";
import { count } from "./format.js";
import { picture, pictureForm } from "./picture.js";
import { MOST_LINES, plot } from "./plot.js";
import { field, note, tabs } from "./widgets.js";

const [ROWS, COLUMNS] = [20, 10];

/** @param {number} index @param {number[]} shape */
function coordinates(index, shape) {
  const all = shape.toReversed().map((extent) => {
    const coordinate = index % extent;
    index = Math.floor(index / extent);
    return coordinate;
  });
  return all.toReversed().join(", ");
}

/** The last axis goes across, and the others go down. @param {Tensor} tensor */
function grid({ shape, data }) {
  const [leading, width] =
    shape.length > 1 ? [shape.slice(0, -1), shape[shape.length - 1]] : [shape, 1];
  const body = h("div", { class: "scroll", tabindex: 0 });
  /** @param {string} name @param {number} extent @param {number} most */
  function axis(name, extent, most) {
    const input = h("input", { type: "number", min: 0, max: extent - 1, value: 0, input: draw });
    const shown = () => {
      const first = Math.min(Math.max(Math.trunc(input.valueAsNumber) || 0, 0), extent - 1);
      return Array.from({ length: Math.min(most, extent - first) }, (_, step) => first + step);
    };
    return { shown, control: extent > most && field(`First of ${count(extent)} ${name}`, input) };
  }
  const [rows, columns] = [
    axis("rows", data.length / width, ROWS),
    axis("columns", width, COLUMNS),
  ];
  function draw() {
    const across = columns.shown();
    const head = h(
      "tr",
      {},
      h("td"),
      across.map((it) => h("th", { scope: "col" }, `${it}`)),
    );
    const lines = rows.shown().map((row) => {
      const cells = across.map((column) => h("td", {}, String(data[row * width + column])));
      return h("tr", {}, h("th", { scope: "row" }, coordinates(row, leading)), cells);
    });
    fill(
      body,
      h(
        "table",
        { class: "grid" },
        shape.length > 1 && h("thead", {}, head),
        h("tbody", {}, lines),
      ),
    );
  }
  draw();
  return [div("tools", rows.control, columns.control), body];
}

/** @param {Tensor} tensor */
export function tensorView(tensor) {
  const { length } = tensor.data;
  if (length === 0) return note("It has no elements.");
  if (length === 1) return grid(tensor);
  const form = pictureForm(tensor);
  const isPicture = form && Math.min(form.width, form.height) > MOST_LINES;
  const views = {
    Table: () => grid(tensor),
    Plot: () => plot(tensor),
    Picture: form !== undefined && (() => picture(tensor, form)),
  };
  return div("tensor", tabs(views, isPicture ? "Picture" : length > 100 ? "Plot" : "Table"));
}
