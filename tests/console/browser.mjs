// Chromium, on the console of the service that tests/tests/e2e/console.rs has started.

import assert from "node:assert/strict";
import { createRequire } from "node:module";
import { after, test } from "node:test";

/** @type {typeof import("playwright-core")} */
const { chromium } = createRequire(new URL("../../.tools/node/", import.meta.url))(
  "playwright-core",
);

export const { WAVEGATE_URL: SERVICE = "", WAVEGATE_ADMIN_TOKEN: OPERATOR = "" } = process.env;

const browser = await chromium.launch({
  executablePath: process.env.WAVEGATE_TEST_CHROMIUM,
  args: ["--disable-gpu", "--disable-quic"],
});
after(() => browser.close());

/** @param {string} token @param {string} method @param {string} path @param {object} [body] */
export async function call(token, method, path, body) {
  const headers = { Authorization: `Bearer ${token}` };
  const reply = await fetch(`${SERVICE}/v1/${path}`, {
    method,
    headers,
    body: JSON.stringify(body),
  });
  return { status: reply.status, ...(await reply.json().catch(() => ({}))) };
}

export class User {
  /** @param {import("playwright-core").Page} page @param {string} name @param {string} token */
  constructor(page, name, token) {
    this.page = page;
    this.name = name;
    this.token = token;
    this.editor = page.getByLabel("Job", { exact: true });
  }

  /** @param {string} token */
  async signIn(token) {
    await this.page.getByLabel("Token").fill(token);
    await this.page.keyboard.press("Enter");
  }

  /** @param {"button" | "tab" | "link"} role @param {string} name */
  click(role, name) {
    return this.page.getByRole(role, { name, exact: true }).first().click();
  }

  /** Opens a page from the bar at the top. @param {string} name */
  async visit(name) {
    await this.click("link", name);
    await this.page.locator(`[aria-current]:text-is("${name}")`).waitFor();
    await this.settle();
  }

  /** @param {string} text */
  see(text) {
    return this.page.getByText(text).first().waitFor();
  }

  /** @param {string} selector */
  async texts(selector) {
    await this.page.locator(selector).first().waitFor({ state: "attached" });
    return this.page.locator(selector).allTextContents();
  }

  settle() {
    return this.page.locator("[aria-busy]").first().waitFor({ state: "detached" });
  }

  /** @param {object | string} [job] */
  async run(job) {
    if (job) await this.editor.fill(typeof job === "string" ? job : JSON.stringify(job));
    await this.click("button", "Run");
    await this.settle();
  }
}

let tenants = 0;

/**
 * A test that starts signed in as a new tenant. It also fails if the page throws, breaks its
 * Content-Security-Policy, calls another host or puts a token in a URL.
 * @param {string} title @param {(user: User) => Promise<void>} body
 */
export function scenario(title, body, skip = false) {
  void test(title, { skip }, async (context) => {
    const { name, token } = await call(OPERATOR, "POST", "admin/tenants", {
      name: `t${process.pid}-${tenants++}`,
    });
    const page = await browser.newPage({ viewport: { width: 1400, height: 900 } });
    context.after(() => page.close());
    const faults = /** @type {string[]} */ ([]);
    page.on("pageerror", (error) => faults.push(String(error.stack)));
    page.on("console", (line) => /status of 4\d\d/.test(line.text()) || faults.push(line.text()));
    const check = (/** @type {{url(): string}} */ it) =>
      (new URL(it.url()).origin === SERVICE && !it.url().includes("wg_")) || faults.push(it.url());
    page.on("request", check).on("framenavigated", check);
    page.on("dialog", (dialog) => dialog.accept());
    const user = new User(page, name, token);
    await page.goto(SERVICE);
    await user.signIn(token);
    await user.editor.waitFor();
    await body(user);
    assert.deepEqual(faults, []);
  });
}
