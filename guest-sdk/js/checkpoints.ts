// Lets a long async job go on after a crash, instead of starting over.

import * as checkpoints from "wavegate:host/checkpoints@0.1.0";

import { call } from "./errors";
import { lend, named, type Tensors } from "./waves";

/** A state's first byte says what the rest is. */
const [BYTES, JSON_TEXT] = [0, 1];

declare const TextEncoder: new () => { encode(text: string): Uint8Array };
declare const TextDecoder: new () => { decode(bytes: Uint8Array): string };

/** Replaces the job's checkpoint with a Uint8Array or JSON data, and tensors, and syncs it. */
export function saveCheckpoint(state: unknown, tensors: Tensors = {}): void {
  const isBytes = state instanceof Uint8Array;
  const rest = isBytes ? state : new TextEncoder().encode(JSON.stringify(state) ?? "null");
  const saved = new Uint8Array(1 + rest.length);
  saved[0] = isBytes ? BYTES : JSON_TEXT;
  saved.set(rest, 1);
  lend(tensors, (given) => checkpoints.save(saved, given));
}

/** What the job last saved, if it has saved anything. */
export function loadCheckpoint<State>(): { state: State; tensors: Tensors } | undefined {
  const saved = call(checkpoints.load);
  if (!saved) return undefined;
  const rest = saved.state.subarray(1);
  const state = saved.state[0] === BYTES ? rest : JSON.parse(new TextDecoder().decode(rest));
  return { state, tensors: named(saved.tensors) };
}
