// Numbers and types as people read them.

/**
 * @param {number | bigint} amount A total of nanoseconds is a BigInt after 104 days.
 * @param {[string, number][]} units Each, and how many make the next.
 */
function scaled(amount, units) {
  let [value, at] = [Number(amount), 0];
  while (at + 1 < units.length && value >= units[at][1]) value /= units[at++][1];
  return `${count(value >= 100 ? Math.round(value) : Number(value.toPrecision(3)))} ${units[at][0]}`;
}

const GROUPED = new Intl.NumberFormat("en");

/** @param {number} value */
export const count = (value) => GROUPED.format(value);

/** @param {number} ns */
export const duration = (ns) =>
  scaled(ns, [
    ["ns", 1000],
    ["µs", 1000],
    ["ms", 1000],
    ["s", 60],
    ["min", 60],
    ["h", 0],
  ]);

/** @param {number} value */
export const bytes = (value) =>
  scaled(
    value,
    ["B", "KiB", "MiB", "GiB", "TiB", "PiB"].map((unit) => [unit, 1024]),
  );

/** @param {number} value */
export const brief = (value) => String(Number(value.toPrecision(4)));

/** @param {number | string} when */
export const time = (when) =>
  new Date(when).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "medium" });

/** @param {Declared} tensor */
export const type = ({ dtype = "", shape }) => (shape ? `${dtype}[${shape.join(", ")}]` : dtype);

/** @param {string} text @param {number} most */
export const clipped = (text, most) => (text.length > most ? `${text.slice(0, most - 1)}…` : text);

/** JSON, with BigInts as their digits. @param {unknown} value */
export function pretty(value, indent = 2) {
  const { rawJSON } = /** @type {{rawJSON?: (text: string) => unknown}} */ (JSON);
  return JSON.stringify(
    value,
    (_, it) => (typeof it === "bigint" ? rawJSON?.(`${it}`) : it),
    indent,
  );
}
