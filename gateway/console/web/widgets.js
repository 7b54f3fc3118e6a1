// The parts that pages share.

import { Problem } from "./api.js";
import { div, fill, h } from "./dom.js";
import { count } from "./format.js";

const SHOWN_CHARACTERS = 100_000;

/** @param {string} title @param {Child[]} tools */
export const heading = (title, ...tools) =>
  div("heading", h("h1", { tabindex: -1 }, title), div("tools", tools));

/** @param {string} title @param {Child[]} children */
export const card = (title, ...children) =>
  h("section", { class: "card" }, title && h("h2", {}, title), children);

/** @param {Child[]} children */
export const note = (...children) => h("p", { class: "note" }, children);

/** @param {string} text @param {string} kind */
export const badge = (text, kind = text) => h("span", { class: "badge", "data-kind": kind }, text);

/** @param {string} label @param {Child} control */
export const field = (label, control) => h("label", {}, h("span", {}, label), control);

/** @param {string} page @param {string} name */
export const address = (page, name) => `#/${page}/${encodeURIComponent(name)}`;

/** @param {string} page @param {string} name */
export const link = (page, name) => h("a", { href: address(page, name), class: "name" }, name);

/** @param {[string, Child][]} pairs */
export const facts = (pairs) =>
  h(
    "dl",
    { class: "facts" },
    pairs.map(([term, value]) => h("div", {}, h("dt", {}, term), h("dd", {}, value))),
  );

/** A bar over part of a track, in fractions. @param {number} start @param {number} length */
export function bar(start, length, kind = "") {
  const part = div(`bar ${kind}`);
  part.style.marginLeft = `${100 * start}%`;
  part.style.width = `${100 * Math.min(length, 1)}%`;
  return div("track", length > 0 && part);
}

/** @param {string[]} columns @param {Child[][]} rows */
export function table(columns, rows) {
  const head = h(
    "tr",
    {},
    columns.map((it) => h("th", { scope: "col" }, it)),
  );
  const body = rows.map((row) =>
    h(
      "tr",
      {},
      row.map((cell) => h("td", {}, cell)),
    ),
  );
  return div("scroll", h("table", {}, h("thead", {}, head), h("tbody", {}, body)));
}

/** @param {string} content */
export function text(content) {
  const more = content.length - SHOWN_CHARACTERS;
  return [
    h("pre", { class: "text", tabindex: 0 }, content.slice(0, SHOWN_CHARACTERS)),
    more > 0 && note(`${count(more)} more characters are not shown.`),
  ];
}

/** @param {unknown} error @param {Child[]} more */
export function problem(error, ...more) {
  const { code, pointer, log } = error instanceof Problem ? error.fields : {};
  const detail = error instanceof Error ? error.message : String(error);
  return h(
    "div",
    { class: "problem", role: "alert" },
    div("tools", h("strong", {}, code ?? "Failed"), pointer && h("code", {}, pointer), more),
    h("p", {}, detail),
    log && text(log),
  );
}

/** Runs `work`, but not twice at once, and shows its failure at the top of the nearest card. */
function guarded(/** @type {() => unknown} */ work) {
  return async (/** @type {Event} */ event) => {
    event.preventDefault();
    const control = /** @type {HTMLElement} */ (event.currentTarget);
    if (control.ariaBusy) return;
    const place = control.closest(".card, main");
    place?.querySelector(":scope > .problem")?.remove();
    control.ariaBusy = "true";
    try {
      await work();
    } catch (error) {
      place?.prepend(problem(error));
    }
    control.ariaBusy = null;
  };
}

/** @param {string} label @param {() => unknown} work */
export const button = (label, work, kind = "") =>
  h("button", { type: "button", class: kind, click: guarded(work) }, label);

/** A button for what cannot be undone. */
export const danger = (
  /** @type {string} */ label,
  /** @type {string} */ question,
  /** @type {() => unknown} */ work,
) => button(label, () => confirm(question) && work(), "danger");

/** @param {string} label @param {() => unknown} work @param {Child[]} fields */
export const form = (label, work, ...fields) =>
  h("form", { submit: guarded(work) }, fields, h("button", { class: "primary" }, label));

/** @param {string} label @param {string[]} options @param {(option: string) => void} choose */
export function select(label, options, choose) {
  const control = h(
    "select",
    { "aria-label": label },
    options.map((it) => h("option", { value: it }, it)),
  );
  control.addEventListener("change", () => choose(control.value));
  return control;
}

/** @param {string} name @param {Blob} content */
export function download(name, content) {
  const href = URL.createObjectURL(new Blob([content], { type: "application/octet-stream" }));
  h("a", { href, download: name }).click();
  URL.revokeObjectURL(href);
}

/**
 * Each panel is made when it is first shown.
 * @param {Record<string, (() => Child | Promise<Child>) | false>} makers @param {string} [first]
 * @param {(name: string) => void} [chosen]
 */
export function tabs(makers, first, chosen) {
  const shown = div("");
  const all = Object.entries(makers).flatMap(([name, make]) => {
    if (!make) return [];
    const panel = h("div", { role: "tabpanel", "aria-label": name });
    const tab = h("button", { type: "button", role: "tab" }, name);
    tab.addEventListener("click", () => (show(name), chosen?.(name)));
    return [{ name, make, panel, tab, isMade: false }];
  });
  async function show(/** @type {string | undefined} */ name) {
    const one = all.find((it) => it.name === name) ?? all[0];
    for (const { tab } of all) {
      tab.ariaSelected = String(tab === one.tab);
      tab.tabIndex = tab === one.tab ? 0 : -1;
    }
    fill(shown, one.panel);
    if (one.isMade) return;
    one.isMade = true;
    fill(one.panel, await Promise.resolve().then(one.make).catch(problem));
  }
  function keydown(/** @type {KeyboardEvent} */ event) {
    const step = { ArrowLeft: all.length - 1, ArrowRight: 1 }[event.key];
    if (step === undefined) return;
    const { tab } = all[(all.findIndex((it) => it.tab === event.target) + step) % all.length];
    tab.focus();
    tab.click();
  }
  void show(first);
  return [
    h(
      "div",
      { role: "tablist", keydown },
      all.map((it) => it.tab),
    ),
    shown,
  ];
}
