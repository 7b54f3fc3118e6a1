// A list of the API's, a page at a time.

import { json } from "./api.js";
import { div, fill, h } from "./dom.js";
import { button, card, note, problem, table } from "./widgets.js";

const PAGE_ITEMS = 25;

/**
 * @template T
 * @typedef {{path: string, field: string, columns: string[], row: (item: T) => Child[],
 *   empty: string, filter: string}} List
 */

/** A page that is only a list. @template T @param {Child} head @param {List<T>} list */
export const listPage = async (head, list) => [head, card("", (await paged(list)).view)];

/** @template T @param {List<T>} list */
export async function paged({ path, field, columns, row, empty, filter }) {
  const [body, position] = [div(""), h("span", { class: "note" })];
  const prefix = h("input", { type: "search", placeholder: filter, "aria-label": filter });
  const back = button("Previous", () => load(starts.slice(0, -1)));
  const forward = button("Next", () => load([...starts, next]));
  /** The `after` of each page up to this one. */
  let starts = [""];
  let [next, loads] = ["", 0];

  async function load(/** @type {string[]} */ wanted) {
    const turn = ++loads;
    const query = { prefix: prefix.value, after: wanted.at(-1) ?? "", limit: `${PAGE_ITEMS}` };
    const page = await json(`${path}?${new URLSearchParams(query)}`);
    if (turn !== loads) return;
    [starts, next] = [wanted, page.next];
    [back.disabled, forward.disabled] = [starts.length === 1, !next];
    fill(position, `Page ${starts.length}`);
    const nothing = prefix.value ? "Nothing starts with that." : empty;
    fill(
      body,
      page[field].length ? table(columns, page[field].map(row)) : div("empty", note(nothing)),
    );
  }

  prefix.addEventListener("input", () => load([""]).catch((error) => fill(body, problem(error))));
  await load(starts);
  const refresh = () => load(starts);
  const pager = div("tools", position, back, forward, button("Refresh", refresh));
  return { view: [div("heading", prefix, pager), body], refresh };
}
