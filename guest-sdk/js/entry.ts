// The component's export, which calls the default export of the project's guest.js or guest.ts.

/// <reference path="./host.d.ts" />

import * as job from "wavegate:host/job@0.1.0";

import guest from "../../../guest";
import { beginJob, WavegateError } from "./errors";

export function run(): string | undefined | Promise<string | undefined> {
  beginJob();
  try {
    const result = (guest as (args: unknown) => unknown)(JSON.parse(job.args()) ?? undefined);
    return result instanceof Promise ? result.then(toJson).catch(fail) : toJson(result);
  } catch (thrown) {
    fail(thrown);
  }
}

function toJson(result: unknown): string | undefined {
  return JSON.stringify(result);
}

function fail(thrown: unknown): never {
  if (thrown instanceof Error) job.log(`${thrown}\n${thrown.stack?.trimEnd()}`);
  const { code, detail, pointer } =
    thrown instanceof WavegateError ? thrown : new WavegateError(String(thrown));
  throw { code, detail, pointer };
}
