// The page of devices.

import { json } from "./api.js";
import { div, h } from "./dom.js";
import { bytes } from "./format.js";
import { badge, card, facts, heading, note } from "./widgets.js";

/** @param {Device} device */
const present = (device) =>
  card(
    "",
    div(
      "heading",
      h("h2", {}, device.id),
      device.ready ? badge("ready") : badge("not responding", "failed"),
    ),
    note(device.name),
    facts([
      ["Memory", bytes(device.memory_bytes)],
      ["Budget", bytes(device.budget_bytes)],
      ["Native kernels", device.native_languages.join(", ") || "none"],
      ["Enqueue", device.enqueue.native.join(", ") || "emulated"],
    ]),
    h("h3", {}, "Candidates"),
    div(
      "tools",
      device.candidates.map((it) => badge(it)),
    ),
  );

/** @param {{provider: string, reason: string}} provider */
const absent = ({ provider, reason }) =>
  card("", div("heading", h("h2", {}, provider), badge("unavailable")), note(reason));

/** @type {Page} */
export async function devicesPage() {
  const { devices, unavailable } = await json("devices");
  return [heading("Devices"), div("cards", devices.map(present), unavailable.map(absent))];
}
