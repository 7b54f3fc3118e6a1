// The pages of stored tensors, waves and modules.

import { at, json, request } from "./api.js";
import { div, fill, h } from "./dom.js";
import { bytes, pretty, type } from "./format.js";
import { graph } from "./graph.js";
import { paged } from "./paged.js";
import { edit } from "./run.js";
import { tensorView } from "./tensor.js";
import {
  badge,
  button,
  card,
  danger,
  download,
  facts,
  field,
  form,
  heading,
  link,
  note,
  problem,
  table,
  tabs,
  text,
} from "./widgets.js";

/** A larger tensor is fetched only if the user asks. */
const FETCHED_BYTES = 8 << 20;
/** The most elements that are written out for an input of a new job. */
const SAMPLE_ELEMENTS = 4096;

/** @type {Record<string, string>} */
const MEDIA_TYPES = {
  json: "application/json",
  npy: "application/x-npy",
  onnx: "application/onnx",
  wasm: "application/wasm",
};

/** @typedef {{list: string, title: string, endings: string[], view: (thing: Thing) => Promise<Child>}} Kind */

/** @param {Thing} thing */
async function tensor(thing) {
  const values = async () => tensorView(await json(at("tensors", thing.name)));
  if (thing.bytes <= FETCHED_BYTES) return values();
  const place = div(
    "",
    button(`Fetch all ${bytes(thing.bytes)}`, async () => fill(place, await values())),
  );
  return place;
}

/** Zeros of a declared type, with 1 for each symbol. @param {Declared} input */
function sample({ dtype, shape = [] }) {
  const extents = shape.map((it) => (typeof it === "number" ? it : 1));
  const length = extents.reduce((product, it) => product * it, 1);
  if (length > SAMPLE_ELEMENTS) return { ref: "a-stored-tensor" };
  return { dtype, shape: extents, data: Array(length).fill(dtype === "bool" ? false : 0) };
}

/** @param {Thing} thing */
async function wave({ name }) {
  /** @type {Wave} */
  const stored = await json(at("waves", name));
  const inputs = Object.entries(stored.inputs ?? {});
  const lines = inputs
    .map(([key, it]) => `    ${pretty(key)}: ${pretty(sample(it), 0)}`)
    .join(",\n");
  const job = `{\n  "explain": true,\n  "wave": ${pretty(name)},\n  "inputs": {\n${lines}\n  }\n}`;
  return [
    table(
      ["Input", "Type"],
      inputs.map(([key, it]) => [h("code", {}, key), h("code", {}, type(it))]),
    ),
    button("Use in a job", () => edit(job), "primary"),
    tabs({ Graph: () => graph(stored), JSON: () => text(pretty(stored)) }),
  ];
}

/** @param {Thing} thing */
const module = async ({ name }) =>
  button("Use in a job", () => edit(pretty({ explain: true, module: name, args: {} })), "primary");

/** @param {Kind} kind @param {() => Promise<void>} stored */
function upload({ list, endings }, stored) {
  const file = h("input", {
    type: "file",
    required: true,
    accept: endings.map((it) => `.${it}`).join(),
  });
  const name = h("input", { required: true, spellcheck: "false" });
  file.addEventListener(
    "change",
    () => (name.value ||= file.files?.[0]?.name.replace(/\.\w+$/, "") ?? ""),
  );
  async function store() {
    const body = file.files?.[0];
    const ending = body?.name.split(".").at(-1)?.toLowerCase() ?? "";
    const headers = { "Content-Type": MEDIA_TYPES[endings.includes(ending) ? ending : endings[0]] };
    const put = (condition = {}) =>
      request(at(list, name.value), { method: "PUT", body, headers: { ...headers, ...condition } });
    await put({ "If-None-Match": "*" }).catch((error) => {
      if (error.fields?.status !== 412) throw error;
      return confirm(`Replace ${name.value}?`) ? put() : undefined;
    });
    file.form?.reset();
    await stored();
  }
  return card(
    "Upload",
    form("Upload", store, field(`File (${endings.join(" or ")})`, file), field("Name", name)),
  );
}

/** @param {Kind} kind */
async function all(kind) {
  const isTensors = kind.list === "tensors";
  const { view, refresh } = await paged({
    path: kind.list,
    field: kind.list,
    filter: "Name starts with",
    empty: `No ${kind.list} are stored.`,
    columns: ["Name", "Size", ...(isTensors ? ["Type"] : [])],
    row: (/** @type {Thing} */ it) => [
      [link(kind.list, it.name), " ", it.kept && badge("kept"), it.onnx && badge("ONNX")],
      bytes(it.bytes),
      ...(isTensors ? [h("code", {}, type(it))] : []),
    ],
  });
  return [
    heading(kind.title, note("Look for shared/ to see what the operator shares.")),
    card("", view),
    upload(kind, refresh),
  ];
}

/** @param {Kind} kind @param {string} name */
async function one({ list, endings, view }, name) {
  const path = at(list, name);
  const page = await json(`${list}?${new URLSearchParams({ prefix: name, limit: "1" })}`);
  /** @type {Thing | undefined} */
  const thing = page[list][0];
  if (thing?.name !== name) throw new Error(`there is no ${name} among the ${list}`);
  // NumPy has no bf16.
  const ending = thing.dtype === "bf16" ? "json" : thing.onnx ? "onnx" : endings[0];
  const save = button("Download", async () => {
    const reply = await request(path, { headers: { Accept: MEDIA_TYPES[ending] } });
    download(`${name}.${ending}`, await reply.blob());
  });
  const remove = danger("Delete", `Delete ${name}?`, async () => {
    await request(path, { method: "DELETE" });
    location.hash = `#/${list}`;
  });
  /** @type {[string, Child][]} */
  const figures = [["Size", bytes(thing.bytes)]];
  if (thing.dtype) figures.push(["Type", type(thing)]);
  return [heading(name, save, remove), card("", facts(figures), await view(thing).catch(problem))];
}

/** @param {Kind} kind @returns {Page} */
const pageOf = (kind) => (name) => (name ? one(kind, name) : all(kind));

export const tensorsPage = pageOf({
  list: "tensors",
  title: "Tensors",
  endings: ["npy", "json"],
  view: tensor,
});
export const wavesPage = pageOf({
  list: "waves",
  title: "Waves",
  endings: ["json", "onnx"],
  view: wave,
});
export const modulesPage = pageOf({
  list: "modules",
  title: "Modules",
  endings: ["wasm"],
  view: module,
});
