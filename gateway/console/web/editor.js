// A text area whose own text is clear, over a coloured copy with line numbers.

import { div, fill, h } from "./dom.js";
import { TOKEN } from "./locate.js";

/** A longer text is not coloured, so that typing stays quick. */
const COLOURED_CHARACTERS = 20_000;
const PIECE = new RegExp(`${TOKEN.source}|\\n|[^\\S\\n]+`, "g");

/** @param {string} piece @param {string | undefined} following */
function kindOf(piece, following) {
  if (piece[0] === '"') return following === ":" ? "key" : "string";
  return /^[\w-]/.test(piece) ? "literal" : "";
}

/** @param {string} text @param {import("./locate.js").Span} wrong @returns {Child} */
function painted(text, { start, end }) {
  if (text.length > COLOURED_CHARACTERS) {
    return [
      text.slice(0, start),
      end > start && h("mark", {}, text.slice(start, end)),
      text.slice(end),
    ];
  }
  let line = 0;
  const number = () => h("span", { class: "line", "data-number": ++line });
  return [
    number(),
    [...text.matchAll(PIECE)].map(({ 0: piece, index }) => {
      if (piece === "\n") return [piece, number()];
      const kind = kindOf(piece, text[index + piece.length]);
      if (index < end && index + piece.length > start) return h("mark", { class: kind }, piece);
      return kind ? h("span", { class: kind }, piece) : piece;
    }),
  ];
}

/** @param {(text: string) => void} changed */
export function editor(changed) {
  const copy = h("pre", { "aria-hidden": "true" });
  const area = h("textarea", { "aria-label": "Job", spellcheck: "false", autocapitalize: "off" });
  const view = div("editor", div("sheets", copy, area));
  const paint = (wrong = { start: 0, end: 0 }) => fill(copy, painted(area.value, wrong), "\n");

  area.addEventListener("input", () => (paint(), changed(area.value)));
  area.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" || event.ctrlKey || event.metaKey || event.isComposing) return;
    const before = area.value.slice(0, area.selectionStart);
    const indent = /^ */.exec(before.slice(before.lastIndexOf("\n") + 1));
    // Unlike a new value, this can be undone.
    if (document.execCommand("insertText", false, `\n${indent}`)) event.preventDefault();
  });
  return {
    view,
    text: () => area.value,
    set(/** @type {string} */ text) {
      area.value = text;
      paint();
      changed(text);
    },
    /** Marks a span, or none. @param {import("./locate.js").Span} [span] */
    mark(span) {
      const first = paint(span).querySelector("mark");
      if (first) view.scrollTop = first.offsetTop - view.clientHeight / 2;
    },
    /** @param {import("./locate.js").Span} span */
    select({ start, end }) {
      area.focus({ preventScroll: true });
      area.setSelectionRange(start, end);
      copy.querySelector("mark")?.scrollIntoView({ block: "nearest" });
    },
  };
}
