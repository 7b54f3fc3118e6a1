// The host's forms: operators that are written out once, with blanks for tensors and numbers.

import * as numbered from "wavegate:host/numbered@0.1.0";
import type { Argument } from "wavegate:host/operators@0.1.0";

import { pack } from "./elements";
import { call } from "./errors";

const BLANKS: Record<string, numbered.Input | undefined> = {
  t: { tag: "tensor" },
  i: { tag: "integer" },
  n: { tag: "number" },
};

/** By the operator, each input's kind after a comma, and then anything else that they fix. */
export const forms = new Map<string, number>();

/** A kind is one of `BLANKS`, or else the `text` of its input. */
export function findForm(
  operator: string,
  inputs: readonly unknown[],
  kinds: string[],
  attributes: Record<string, unknown> | undefined,
  count: number,
): number {
  let key = `${operator},${kinds}`;
  for (const name in attributes) {
    if (attributes[name] !== undefined) key += `;${name}=${text(attributes[name])}`;
  }
  if (count !== 1) key += `;${count}`;
  let form = forms.get(key);
  if (form !== undefined) return form;
  const given = kinds.map(
    (kind, at): numbered.Input => BLANKS[kind] ?? { tag: "fixed", val: argument(inputs[at]) },
  );
  const named = Object.entries(attributes ?? {})
    .filter(([, value]) => value !== undefined)
    .map(([name, value]): [string, Argument] => [name, argument(value)]);
  form = call(() => numbered.define(operator, given, named, count));
  if (form === 0) forms.clear();
  forms.set(key, form);
  return form;
}

/** Differs for any two values that the host would tell apart. */
export function text(value: unknown): string {
  if (typeof value === "number") return value === 0 && 1 / value < 0 ? "-0" : `${value}`;
  if (typeof value === "boolean" || value === undefined) return `${value}`;
  if (typeof value === "bigint") return `${value}n`;
  return Array.isArray(value) ? `[${value.map(text)}]` : JSON.stringify(value);
}

function argument(value: unknown): Argument {
  if (value === undefined) return { tag: "absent" };
  if (typeof value === "number") return { tag: "number", val: value };
  if (typeof value === "string") return { tag: "text", val: value };
  if (typeof value === "boolean" || typeof value === "bigint") {
    return { tag: "integer", val: pack("i64", [value])[0] as bigint };
  }
  if (Array.isArray(value) && value.every((item) => typeof item === "number")) {
    return { tag: "numbers", val: Float64Array.from(value) };
  }
  if (Array.isArray(value) && value.every((item) => typeof item === "bigint")) {
    return { tag: "integers", val: pack("i64", value) as BigInt64Array };
  }
  return { tag: "json", val: JSON.stringify(value) };
}
