// Signing in, and the frame around the pages. An address is `#/page/name`.

import { isOperator, isSignedIn, signIn, signOut } from "./api.js";
import { devicesPage } from "./devices.js";
import { div, fill, h } from "./dom.js";
import { jobsPage } from "./jobs.js";
import { runPage } from "./run.js";
import { auditPage, tenantsPage } from "./tenants.js";
import { modulesPage, tensorsPage, wavesPage } from "./things.js";
import { usagePage } from "./usage.js";
import { button, card, field, form, heading, note, problem } from "./widgets.js";

/** @type {Record<string, Page>} */
const PAGES = {
  Run: runPage,
  Jobs: jobsPage,
  Tensors: tensorsPage,
  Waves: wavesPage,
  Modules: modulesPage,
  Usage: usagePage,
};
/** @type {Record<string, Page>} */
const OPERATOR_PAGES = { Devices: devicesPage, Tenants: tenantsPage, Audit: auditPage };

const brand = () => div("brand", h("img", { src: "console/icon.svg", alt: "" }), "Wavegate");

function showSignIn() {
  const token = h("input", { type: "password", required: true, autocomplete: "off" });
  const reason = sessionStorage.getItem("reason");
  sessionStorage.removeItem("reason");
  const box = card(
    "",
    reason && problem(reason),
    h("h1", {}, "Sign in"),
    form("Sign in", () => signIn(token.value.trim()).then(showFrame), field("Token", token)),
    note(
      "Use a tenant's token, or the operator's, which is in ",
      h("code", {}, "admin.token"),
      " in the data folder. Only this tab keeps it.",
    ),
  );
  fill(document.body, h("main", { class: "sign-in" }, brand(), box));
  token.focus();
}

function showFrame() {
  const pages = Object.entries({ ...PAGES, ...(isOperator() && OPERATOR_PAGES) }).map(
    ([title, page]) => {
      const key = title.toLowerCase();
      return { title, key, page, link: h("a", { href: `#/${key}` }, title) };
    },
  );
  const main = h("main");
  let visit = new AbortController();

  async function open() {
    visit.abort();
    const { signal } = (visit = new AbortController());
    const [, key, ...rest] = location.hash.split("/");
    const wanted = pages.find((it) => it.key === key);
    const { title, page, link } = wanted ?? pages[0];
    for (const it of pages) it.link.ariaCurrent = it.link === link ? "page" : null;
    document.title = `${title} · Wavegate`;
    main.ariaBusy = "true";
    const view = await Promise.resolve()
      .then(() => page(decodeURIComponent(rest.join("/")), signal))
      .catch((error) => [heading(title), problem(error)]);
    if (signal.aborted) return;
    main.ariaBusy = null;
    fill(main, view).querySelector("h1")?.focus({ preventScroll: true });
    scrollTo(0, 0);
  }

  const account = div(
    "tools",
    note(isOperator() ? "Operator" : "Tenant"),
    button("Sign out", () => signOut()),
  );
  fill(
    document.body,
    h(
      "header",
      {},
      brand(),
      h(
        "nav",
        {},
        pages.map((it) => it.link),
      ),
      account,
    ),
    main,
  );
  addEventListener("hashchange", open);
  void open();
}

if (isSignedIn()) showFrame();
else showSignIn();
