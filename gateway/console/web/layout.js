// Places a wave's boxes in rows, so that every edge goes down. Its time is linear, but for sorting.

import { type } from "./format.js";

/**
 * @typedef {{kind: string, title: string, subtitle: string, about: object, from: Box[], to: Box[],
 *   kernels: Kernel[], row: number, column: number}} Box
 */

/** The names that a node's inner waves take from around them. @param {object} attrs @returns {string[]} */
const captured = (attrs) =>
  Object.values(attrs).flatMap((/** @type {Wave | null} */ wave) =>
    (Array.isArray(wave?.nodes) ? wave.nodes : []).flatMap((node) => [
      ...(node.in ?? []),
      ...captured(node.attrs ?? {}),
    ]),
  );

/** @param {Wave} wave @param {Kernel[]} kernels */
function boxesOf(wave, kernels) {
  const [boxes, makers] = [/** @type {Box[]} */ ([]), /** @type {Map<string, Box>} */ (new Map())];
  /** @param {string} kind @param {string} title @param {string} subtitle @param {object} about @param {string[]} names */
  function add(kind, title, subtitle, about, names) {
    /** @type {Box} */
    const box = { kind, title, subtitle, about, from: [], to: [], kernels: [], row: 0, column: 0 };
    boxes.push(box);
    for (const name of names) makers.set(name, box);
    return box;
  }
  /** @param {Box} box @param {string} name An inline wave need not declare its inputs. */
  function join(
    box,
    name,
    maker = makers.get(name) ?? add("input", name, "input", { name }, [name]),
  ) {
    box.from.push(maker);
    maker.to.push(box);
  }
  for (const [kind, all] of /** @type {const} */ ([
    ["input", wave.inputs],
    ["constant", wave.constants],
  ])) {
    for (const [name, it] of Object.entries(all ?? {}))
      add(
        kind,
        name,
        it.ref?.includes("#") ? "weights" : (it.ref ?? (type(it) || kind)),
        { name, ...it },
        [name],
      );
  }
  const nodes = (wave.nodes ?? []).map((node) => ({
    node,
    box: add("node", node.op, node.out.join(", "), node, node.out),
  }));
  for (const { node, box } of nodes) {
    const inner = captured(node.attrs ?? {}).filter(
      (name) => makers.has(name) && makers.get(name) !== box,
    );
    for (const name of new Set([...(node.in ?? []), ...inner])) if (name) join(box, name);
  }
  for (const kernel of kernels) for (const at of kernel.nodes) nodes[at]?.box.kernels.push(kernel);
  for (const name of wave.outputs) join(add("output", name, "output", { name }, []), name);
  return boxes;
}

/** Leaves out what neither takes the inputs' elements nor runs on a device. @param {Box[]} boxes */
function dataOnly(boxes) {
  const kept = new Set(
    boxes.filter((it) => it.kind === "input" || it.kind === "output" || it.kernels.length),
  );
  for (const box of kept) {
    for (const next of box.to) if (!["Shape", "Size"].includes(next.title)) kept.add(next);
  }
  for (const box of kept) {
    [box.from, box.to] = [box.from, box.to].map((all) => all.filter((it) => kept.has(it)));
  }
  return boxes.filter((it) => kept.has(it));
}

/** @param {Box[]} boxes */
function assignRows(boxes) {
  const waiting = new Map(boxes.map((box) => [box, box.from.length]));
  const sources = boxes.filter((box) => !box.from.length);
  const ready = [...sources];
  for (const box of ready) {
    for (const next of box.to) {
      next.row = Math.max(next.row, box.row + 1);
      waiting.set(next, (waiting.get(next) ?? 0) - 1);
      if (waiting.get(next) === 0) ready.push(next);
    }
  }
  // A weight belongs just above its first use.
  for (const box of sources.filter((it) => it.to.length)) {
    box.row = box.to.reduce((row, next) => Math.min(row, next.row - 1), Infinity);
  }
}

/**
 * The rows from the top, each from the left. Columns are centred on 0.
 * @param {Wave} wave @param {Kernel[]} kernels @param {boolean} isWhole
 */
export function layout(wave, kernels, isWhole) {
  const boxes = isWhole ? boxesOf(wave, kernels) : dataOnly(boxesOf(wave, kernels));
  assignRows(boxes);
  const rows = [
    ...Map.groupBy(
      boxes.toSorted((a, b) => a.row - b.row),
      (box) => box.row,
    ).values(),
  ];
  /** @param {Box[]} row @param {(box: Box) => Box[]} neighbours */
  function arrange(row, neighbours) {
    for (const box of row) {
      const near = neighbours(box);
      if (near.length) box.column = near.reduce((sum, it) => sum + it.column, 0) / near.length;
    }
    row.sort((a, b) => a.column - b.column);
    row.forEach((box, index) => (box.column = index - (row.length - 1) / 2));
  }
  for (const row of rows) arrange(row, (box) => box.from);
  for (const row of rows.toReversed()) arrange(row, (box) => box.to);
  return rows;
}
