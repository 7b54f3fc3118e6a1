// The operator's pages of tenants.

import { at, json, request, submit } from "./api.js";
import { div, fill, h } from "./dom.js";
import { bytes, count, duration, pretty, time } from "./format.js";
import { listPage, paged } from "./paged.js";
import { secret, tokens } from "./tokens.js";
import { limit, usageCards } from "./usage.js";
import { badge, button, card, danger, field, form, heading, link } from "./widgets.js";

const TENANTS = "admin/tenants";

/** @param {Tenant} tenant */
const state = (tenant) => badge(tenant.suspended ? "suspended" : "active");

async function all() {
  const { view, refresh } = await paged({
    path: TENANTS,
    field: "tenants",
    filter: "Name starts with",
    empty: "There are no tenants yet.",
    columns: ["Name", "State", "Jobs", "Running", "Device time", "Stored"],
    row: (/** @type {Tenant} */ it) => [
      link("tenants", it.name),
      state(it),
      count(it.usage.jobs),
      count(it.usage.running_jobs),
      duration(it.usage.device_ns),
      bytes(it.usage.stored_bytes),
    ],
  });
  const [name, shown] = [h("input", { required: true, spellcheck: "false" }), div("")];
  async function create() {
    const made = await submit("POST", TENANTS, { name: name.value });
    fill(shown, secret(`the token of ${made.name}`, made.token));
    name.value = "";
    await refresh();
  }
  return [
    heading("Tenants"),
    card("", view),
    card("New tenant", form("Create", create, field("Name", name)), shown),
  ];
}

/** Only what the operator changed is sent. @param {string} path @param {Tenant} tenant */
function terms(path, tenant) {
  const saved = h("p", { class: "note", role: "status" });
  const native = h("input", { type: "checkbox", checked: tenant.native_kernels });
  const bounds = Object.entries(tenant.usage.quota).map(([name, value]) => {
    const input = h("input", {
      type: "number",
      name,
      min: 0,
      value: value ?? "",
      required: name !== "device_ms_per_minute",
    });
    const read = () => (input.value ? input.valueAsNumber : null);
    const meaning = h("small", {}, limit(name, value));
    input.addEventListener("input", () => (fill(meaning, limit(name, read())), fill(saved)));
    return { input, read, view: field(name, [input, meaning]) };
  });
  async function save() {
    const changed = bounds.filter(({ input }) => input.value !== input.defaultValue);
    const quota = Object.fromEntries(changed.map(({ input, read }) => [input.name, read()]));
    const grant = native.checked === native.defaultChecked ? undefined : native.checked;
    await submit("PATCH", path, { quota, native_kernels: grant });
    for (const { input } of changed) input.defaultValue = input.value;
    native.defaultChecked = native.checked;
    fill(saved, "Saved.");
  }
  const check = h("label", { class: "check" }, native, "May run native kernels");
  return card(
    "Quota",
    form(
      "Save",
      save,
      div(
        "fields",
        bounds.map((it) => it.view),
      ),
      check,
    ),
    saved,
  );
}

/** @param {string} name */
async function one(name) {
  const path = at(TENANTS, name);
  /** @type {Tenant} */
  let tenant = await json(path);
  const status = h("span", { role: "status" });
  const toggle = button("", async () => {
    if (!tenant.suspended && !confirm(`Suspend ${name}, and stop its running jobs?`)) return;
    tenant = await submit("PATCH", path, { suspended: !tenant.suspended });
    show();
  });
  function show() {
    fill(status, state(tenant));
    fill(toggle, tenant.suspended ? "Resume" : "Suspend");
  }
  const remove = danger("Delete", `Delete ${name} with all that it has stored?`, async () => {
    await request(path, { method: "DELETE" });
    location.hash = "#/tenants";
  });
  show();
  return [
    heading(name, status, toggle, remove),
    usageCards(tenant.usage),
    terms(path, tenant),
    await tokens(path),
  ];
}

/** @type {Page} */
export const tenantsPage = (name) => (name ? one(name) : all());

/** @type {Page} */
export const auditPage = () =>
  listPage(heading("Audit log"), {
    path: "admin/audit",
    field: "entries",
    filter: "Day, as 2030-01-31",
    empty: "The operator has changed nothing yet.",
    columns: ["Time", "Action", "Tenant", "Details"],
    row: (/** @type {{time: string, action: string, tenant?: string, details?: object}} */ it) => [
      time(it.time),
      it.action,
      it.tenant,
      h("code", {}, pretty(it.details, 0)),
    ],
  });
