// The service's API. The token lives as long as the tab, and travels only in a header.

export class Problem extends Error {
  /** @param {ProblemFields} fields */
  constructor(fields) {
    super(fields.detail);
    this.fields = fields;
  }
}

export const isSignedIn = () => sessionStorage.getItem("token") !== null;
export const isOperator = () => sessionStorage.getItem("role") === "operator";

/** @param {string} token */
export async function signIn(token) {
  if (!/^[ -~]+$/.test(token)) throw new Error("a token is one line of ASCII");
  const reply = await send("admin/tenants?limit=1", {}, token);
  // Every tenant is forbidden that route, but only a suspended one is forbidden this.
  const known = reply.status === 403 ? await send("devices", {}, token) : reply;
  if (!known.ok) throw await problemOf(known);
  sessionStorage.setItem("token", token);
  sessionStorage.setItem("role", reply.ok ? "operator" : "tenant");
}

/** Reloads the page, to forget what it has shown. If the token just ran out, the draft stays. */
export function signOut(reason = "") {
  if (reason) sessionStorage.removeItem("token");
  else sessionStorage.clear();
  sessionStorage.setItem("reason", reason);
  location.reload();
}

/** @param {string} path @param {RequestInit} options @param {string | null} token */
async function send(path, options, token) {
  const headers = {
    Accept: "application/json",
    ...options.headers,
    Authorization: `Bearer ${token}`,
  };
  try {
    return await fetch(`v1/${path}`, { ...options, headers, cache: "no-store" });
  } catch (cause) {
    throw options.signal?.aborted ? cause : new Error("the service cannot be reached", { cause });
  }
}

/** A proxy's failures are not problem documents. @param {Response} reply */
async function problemOf(reply) {
  const fields = await reply.json().catch(() => ({}));
  return new Problem({ code: String(reply.status), detail: reply.statusText, ...fields });
}

/** @param {string} path @param {RequestInit} options */
export async function request(path, options = {}) {
  const reply = await send(path, options, sessionStorage.getItem("token"));
  if (reply.ok) return reply;
  const problem = await problemOf(reply);
  if (reply.status === 401) signOut(problem.message);
  throw problem;
}

/** Integers that a double would round become BigInts. @param {string} text */
export function parse(text) {
  // A reviver makes parsing ten times slower.
  if (!/[[,:]\s*-?\d{16}/.test(text)) return JSON.parse(text);
  return JSON.parse(text, (_, value, /** @type {{source?: string}} */ { source = "" } = {}) =>
    !Number.isSafeInteger(value) && /^-?\d+$/.test(source) ? BigInt(source) : value,
  );
}

/** @param {string} path @param {RequestInit} options @returns {Promise<any>} */
export const json = async (path, options = {}) =>
  parse(await (await request(path, options)).text());

/** @param {string} method @param {string} path @param {object} body */
export const submit = (method, path, body) => json(path, { method, body: JSON.stringify(body) });

/** Slashes are escaped too, so that no link can lead a request to another route. */
export const at = (/** @type {string} */ list, /** @type {string} */ name) =>
  `${list}/${encodeURIComponent(name)}`;

/** Server-sent events. `EventSource` cannot send a token. @param {Response} reply */
export async function* events(reply) {
  const reader = reply.body?.pipeThrough(new TextDecoderStream()).getReader();
  let [name, line] = ["", ""];
  for (let chunk; (chunk = (await reader?.read())?.value) !== undefined;) {
    const parts = chunk.split("\n");
    const rest = parts.pop();
    for (const part of parts) {
      line += part;
      if (line.startsWith("event: ")) name = line.slice(7);
      if (line.startsWith("data: ")) yield { name, data: parse(line.slice(6)) };
      line = "";
    }
    line += rest;
  }
}
