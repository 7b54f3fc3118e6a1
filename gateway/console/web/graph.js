// A wave's graph. The arrow keys walk it.

import { HEIGHT, WIDTH, candidateOf, details, drawn, slowest } from "./box.js";
import { div, fill, h, svg } from "./dom.js";
import { count } from "./format.js";
import { layout } from "./layout.js";
import { button, note } from "./widgets.js";

/** @typedef {import("./layout.js").Box} Box */

const [ACROSS, DOWN] = [WIDTH + 14, HEIGHT + 22];
/** A graph with more nodes starts without its constants and its shape arithmetic. */
const WHOLE_NODES = 60;
/** A trace times no more kernels than this. */
const TRACED_KERNELS = 1024;
/** Room for the edges that go round. */
const MARGIN = 24;

/** An edge that skips rows bows out, to pass beside what is between. @param {Box} from @param {Box} to */
function edge(from, to) {
  const [x0, y0, x1, y1] = [
    from.column * ACROSS,
    from.row * DOWN + HEIGHT,
    to.column * ACROSS,
    to.row * DOWN,
  ];
  const gap = DOWN - HEIGHT;
  /** @param {number} a @param {number} b @param {number} y */
  const bend = (a, b, y) => `C${a} ${y + gap * 0.6} ${b} ${y + gap * 0.4} ${b} ${y + gap}`;
  if (to.row - from.row <= 1) return `M${x0} ${y0}${bend(x0, x1, y0)}`;
  const side = x0 + (x0 >= x1 ? ACROSS : -ACROSS) / 2;
  return `M${x0} ${y0}${bend(x0, side, y0)}V${y1 - gap}${bend(side, x1, y1 - gap)}`;
}

/** @param {Box[][]} rows @param {Box} box @param {string} key */
function neighbour(rows, box, key) {
  const row = rows.find((it) => it.includes(box)) ?? [];
  const upward = box.from.find((it) => it.kind === "node") ?? box.from[0];
  const [left, right] = [row[row.indexOf(box) - 1], row[row.indexOf(box) + 1]];
  return {
    ArrowUp: upward,
    ArrowDown: box.to[0],
    ArrowLeft: left,
    ArrowRight: right,
    Home: rows[0][0],
    End: rows.at(-1)?.[0],
  }[key];
}

/** @param {Box[]} boxes */
function legend(boxes) {
  const names = new Set(boxes.flatMap((it) => (it.kernels.length ? candidateOf(it.kernels) : [])));
  const keys = [...names].map((it) => h("span", { class: "swatch", "data-candidate": it }, it));
  return names.size > 0 && div("tools", keys, note("Fused nodes show the time that they share."));
}

/** @param {Wave} wave @param {Kernel[]} kernels Those of a run of it, if one was traced. */
export function graph(wave, kernels = []) {
  const nodes = wave.nodes?.length ?? 0;
  const whole = h("input", { type: "checkbox", checked: nodes <= WHOLE_NODES });
  const title = div(
    "tools",
    h("h3", {}, `${count(nodes)} ${nodes === 1 ? "node" : "nodes"}`),
    h("label", { class: "tools note" }, whole, "Constants and shapes"),
  );
  const view = div("stack");
  const isTraced = kernels.length > 0 && kernels.length < TRACED_KERNELS;
  const draw = () => fill(view, chart(layout(wave, kernels, whole.checked), title, isTraced));
  whole.addEventListener("change", () => (draw(), whole.focus()));
  return draw();
}

/** @param {Box[][]} rows @param {Child} title @param {boolean} isTraced */
function chart(rows, title, isTraced) {
  const boxes = rows.flat();
  const slowestNs = slowest(boxes);
  const width = rows.reduce((most, row) => Math.max(most, row.length), 1) * ACROSS + 2 * MARGIN;
  const height = rows.length * DOWN;
  const shapes = new Map(boxes.map((box) => [box, drawn(box, slowestNs)]));
  for (const [box, shape] of shapes) {
    shape.setAttribute("transform", `translate(${box.column * ACROSS} ${box.row * DOWN})`);
    shape.addEventListener("click", () => choose(box));
  }
  const lit = svg("path", { class: "lit" });
  const drawing = svg(
    "svg",
    { viewBox: `${-width / 2} ${(HEIGHT - DOWN) / 2} ${width} ${height}`, width },
    svg("path", { d: boxes.flatMap((box) => box.from.map((from) => edge(from, box))).join("") }),
    lit,
    [...shapes.values()],
  );
  const about = h(
    "div",
    { role: "status", class: "stack details" },
    note("Click a box, or walk the graph with the arrow keys."),
  );
  let [chosen, zoom] = [/** @type {Box | undefined} */ (undefined), 1];

  function choose(/** @type {Box} */ box) {
    chosen = box;
    for (const [other, { classList }] of shapes) {
      classList.toggle("chosen", other === box);
      classList.toggle(
        "fused",
        other.kernels.some((it) => box.kernels.includes(it)),
      );
    }
    shapes.get(box)?.scrollIntoView({ block: "nearest", inline: "nearest" });
    lit.setAttribute(
      "d",
      [...box.from.map((it) => edge(it, box)), ...box.to.map((it) => edge(box, it))].join(""),
    );
    fill(about, details(box, isTraced));
  }
  function keydown(/** @type {KeyboardEvent} */ event) {
    const next = neighbour(rows, chosen ?? boxes[0], event.key);
    if (!next && !event.key.startsWith("Arrow")) return;
    event.preventDefault();
    const isFirstStep = !chosen && event.key !== "End";
    choose((isFirstStep ? undefined : next) ?? chosen ?? boxes[0]);
  }
  const scale = (/** @type {number} */ factor) => () => {
    zoom = Math.min(Math.max(zoom * factor, 0.05), 2);
    drawing.setAttribute("width", `${width * zoom}`);
  };
  const search = h("input", {
    type: "search",
    placeholder: "Find",
    "aria-label": "Find in the graph",
  });
  /** Goes to the first match from a box on, and then from the top. @param {number} from */
  function find(from) {
    const wanted = search.value.toLowerCase();
    const matches = (/** @type {Box} */ it) =>
      `${it.title} ${it.subtitle}`.toLowerCase().includes(wanted);
    const found = boxes.slice(from).find(matches) ?? boxes.find(matches);
    if (found) choose(found);
  }
  search.addEventListener("input", () => find(0));
  search.addEventListener(
    "keydown",
    ({ key }) => key === "Enter" && chosen && find(boxes.indexOf(chosen) + 1),
  );
  const tools = div(
    "tools",
    search,
    button("Zoom out", scale(2 / 3)),
    button("Zoom in", scale(3 / 2)),
  );
  const frame = h(
    "div",
    { class: "graph", tabindex: 0, role: "application", "aria-label": "Graph", keydown },
    drawing,
  );
  // The rows are centred, so a wide graph starts at its middle.
  new ResizeObserver(
    () => (frame.scrollLeft = (frame.scrollWidth - frame.clientWidth) / 2),
  ).observe(drawing);
  return [div("heading", title, tools), legend(boxes), frame, about];
}
