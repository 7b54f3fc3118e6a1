// Elements are made only here, and a string always becomes a text node.

/** @param {Child[]} children @returns {(Node | string)[]} */
const flat = (children) =>
  children.flatMap((child) => (Array.isArray(child) ? flat(child) : child ? [child] : []));

/** @template {Element} T @param {T} element @param {Child[]} children */
export function fill(element, ...children) {
  const fragment = new DocumentFragment();
  for (const child of flat(children)) fragment.append(child);
  element.replaceChildren(fragment);
  return element;
}

/**
 * A function listens for the event that its key names.
 * @template {Element} T @param {T} element @param {Attributes} attributes @param {Child[]} children
 */
function make(element, attributes, children) {
  for (const [key, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(key, value);
    else if (value !== false && value !== undefined) element.setAttribute(key, String(value));
  }
  return children.length ? fill(element, children) : element;
}

/**
 * @template {keyof HTMLElementTagNameMap} K
 * @param {K} tag @param {Attributes} attributes @param {Child[]} children
 */
export const h = (tag, attributes = {}, ...children) =>
  make(document.createElement(tag), attributes, children);

/**
 * @template {keyof SVGElementTagNameMap} K
 * @param {K} tag @param {Attributes} attributes @param {Child[]} children
 */
export const svg = (tag, attributes = {}, ...children) =>
  make(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

/** @param {string} kind The classes. @param {Child[]} children */
export const div = (kind, ...children) => h("div", { class: kind }, children);
