import * as numbered from "wavegate:host/numbered@0.1.0";
import type { Tensor as Handle } from "wavegate:host/tensors@0.1.0";
import * as waves from "wavegate:host/waves@0.1.0";

import { call } from "./errors";
import { giveUp, Held } from "./handles";
import { numberOf, Tensor } from "./tensors";

export type Tensors = Record<string, Tensor>;

export function named(handles: [string, Handle][]): Tensors {
  return Object.fromEntries(handles.map(([name, it]) => [name, new Tensor(numbered.adopt(it))]));
}

/** Calls the host with handles to the tensors. */
export function lend<T>(tensors: Tensors, work: (handles: [string, Handle][]) => T): T {
  const handles: [string, Handle][] = [];
  try {
    return call(() => {
      for (const name in tensors) handles.push([name, numbered.share(numberOf(tensors[name]))]);
      return work(handles);
    });
  } finally {
    for (const [, handle] of handles) giveUp(handle);
  }
}

/** A whole wave, which is checked once and can be run many times. */
export class Wave extends Held<waves.Wave> {
  /** A stored wave, by its name, or what a job descriptor has under `wave`. */
  constructor(wave: string | object) {
    super(
      call(() =>
        typeof wave === "string" ? waves.Wave.stored(wave) : waves.Wave.parse(JSON.stringify(wave)),
      ),
    );
  }

  /** Queues the wave, without waiting for it. */
  submit(inputs: Tensors): Completion {
    return new Completion(lend(inputs, (given) => this.handle.submit(given)));
  }

  run(inputs: Tensors): Tensors {
    const given: [string, number][] = [];
    for (const name in inputs) given.push([name, numberOf(inputs[name])]);
    const outputs = call(() => numbered.runWave(this.handle, given));
    return Object.fromEntries(outputs.map((output) => [output[0], new Tensor(output[1])]));
  }
}

/** A wave in flight. */
export class Completion extends Held<waves.Completion> {
  /** The wave's outputs. It can be waited for once. */
  wait(): Tensors {
    return named(call(() => waves.Completion.wait(this.take())));
  }
}
