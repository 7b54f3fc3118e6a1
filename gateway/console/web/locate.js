// Finds places in the text of a job.

/** A string, a mark, or anything else up to the next of those. */
export const TOKEN = /"[^"\\\n]*(?:\\.[^"\\\n]*)*"?|[{}[\]:,]|[^\s{}[\]:,"]+/g;

/** @typedef {{start: number, end: number}} Span */

/** Undefined if it is not JSON, as text that is being edited often is not. @param {string} text */
export function parsed(text) {
  try {
    return JSON.parse(text);
  } catch {
    return undefined;
  }
}

/**
 * The value that a JSON pointer names, or else the nearest one that encloses it.
 * @param {string} text @param {string} pointer
 * @returns {Span & {isExact: boolean}}
 */
export function locate(text, pointer) {
  const tokens = new RegExp(TOKEN);
  const next = () => tokens.exec(text)?.[0] ?? "";
  /** Passes over the value that starts with `token`. */
  function skip(/** @type {string} */ token) {
    for (let depth = 0; token; token = next()) {
      depth += Number("{[".includes(token)) - Number("}]".includes(token));
      if (depth <= 0) return;
    }
  }
  /** Goes to the first token of a member of the value that `open` starts. */
  function enter(/** @type {string} */ open, /** @type {string} */ step) {
    for (let index = 0; open === "{" || open === "["; index++) {
      let token = next();
      if ("}]".includes(token)) break;
      const key = open === "{" ? parsed(token) : String(index);
      if (open === "{") token = next() && next();
      if (key === step) return token;
      skip(token);
      if (next() !== ",") break;
    }
    return "";
  }
  let [first, isExact] = [next(), true];
  for (const step of pointer.split("/").slice(1)) {
    const resume = tokens.lastIndex;
    const inner = enter(first, step.replaceAll("~1", "/").replaceAll("~0", "~"));
    if (!inner) {
      [tokens.lastIndex, isExact] = [resume, false];
      break;
    }
    first = inner;
  }
  const start = tokens.lastIndex - first.length;
  skip(first);
  return { start, end: tokens.lastIndex, isExact };
}

/** @param {string} text @param {ProblemFields} problem @returns {Span | undefined} */
export function culprit(text, { code, detail, pointer }) {
  if (code !== "bad-json") {
    const span = pointer ? locate(text, pointer) : undefined;
    return span?.start === text.search(/\S/) ? undefined : span;
  }
  const place = /line (\d+) column (\d+)/.exec(detail);
  if (!place) return undefined;
  const lines = text.split("\n").slice(0, Number(place[1]));
  // The service counts a column in bytes.
  const head = new TextEncoder().encode(lines.pop()).slice(0, Math.max(Number(place[2]) - 1, 0));
  const offset = lines.reduce(
    (sum, it) => sum + it.length + 1,
    new TextDecoder().decode(head).length,
  );
  const start = Math.max(Math.min(offset, text.trimEnd().length - 1), 0);
  return { start, end: start + 1 };
}

/** Sets a field of a job, and leaves the rest of its text alone. */
export function withField(
  /** @type {string} */ text,
  /** @type {string} */ key,
  /** @type {string} */ value,
) {
  const { start, end, isExact } = locate(text, `/${key}`);
  return isExact
    ? text.slice(0, start) + JSON.stringify(value) + text.slice(end)
    : text.replace("{", () => `{\n  "${key}": ${JSON.stringify(value)},`);
}
