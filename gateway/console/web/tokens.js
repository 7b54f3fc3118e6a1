// A tenant's tokens, for the operator.

import { at, json, request, submit } from "./api.js";
import { div, fill, h } from "./dom.js";
import { time } from "./format.js";
import { button, card, danger, field, form, table } from "./widgets.js";

const ACTIONS = ["read", "write", "delete", "run"];

/** @param {string} whose @param {string} token */
export function secret(whose, token) {
  const code = h("code", {}, token);
  const copy = button("Copy", async () => {
    await navigator.clipboard.writeText(token);
    copy.textContent = "Copied";
  });
  // Only a secure page has a clipboard.
  const line = div("tools", code, isSecureContext && copy);
  return h(
    "div",
    { class: "secret", role: "status" },
    h("p", {}, `This is ${whose}. It will not be shown again.`),
    line,
  );
}

/** @param {(fields: object) => Promise<void>} issue */
function issuer(issue) {
  const label = h("input");
  const prefixes = h("input", { placeholder: "All names" });
  const days = h("input", { type: "number", min: 1, placeholder: "Never" });
  const boxes = ACTIONS.map((value) => h("input", { type: "checkbox", value, checked: true }));
  const fields = () => ({
    label: label.value,
    actions: boxes.filter((it) => it.checked).map((it) => it.value),
    prefixes: prefixes.value.match(/[^\s,]+/g) ?? undefined,
    expires_in_seconds: days.value ? days.valueAsNumber * 86400 : undefined,
  });
  return form(
    "Issue a token",
    () => issue(fields()),
    field("Label", label),
    field("Prefixes", prefixes),
    field("Expires in days", days),
    boxes.map((box) => h("label", { class: "check" }, box, box.value)),
  );
}

/** @param {string} tenant Its path. */
export async function tokens(tenant) {
  const [path, list, shown] = [`${tenant}/tokens`, div(""), div("")];
  const row = (/** @type {Token} */ token) => [
    h("code", {}, token.id),
    token.label,
    token.actions.join(", "),
    token.prefixes.map((it) => it || "all names").join(", "),
    token.expires ? time(token.expires) : "never",
    danger("Revoke", `Revoke the token ${token.id}?`, () =>
      request(at(path, token.id), { method: "DELETE" }).then(refresh),
    ),
  ];
  async function refresh() {
    fill(
      list,
      table(
        ["Id", "Label", "Actions", "Prefixes", "Expires", ""],
        (await json(path)).tokens.map(row),
      ),
    );
  }
  async function reveal(/** @type {{token: string}} */ { token }) {
    fill(shown, secret("the new token", token));
    await refresh();
  }
  const replace = danger(
    "Replace the main token",
    "The old main token will stop working. Go on?",
    () => json(`${tenant}/token`, { method: "POST" }).then(reveal),
  );
  await refresh();
  const issue = issuer((fields) => submit("POST", path, fields).then(reveal));
  return card("", div("heading", h("h2", {}, "Tokens"), replace), list, issue, shown);
}
