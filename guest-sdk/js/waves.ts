import * as numbered from "wavegate:host/numbered@0.1.0";
import type { Tensor as Handle } from "wavegate:host/tensors@0.1.0";
import * as waves from "wavegate:host/waves@0.1.0";

import { call, refused } from "./errors";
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
  #ports?: [inputs: string[], outputs: string[]];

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

  /** The wave's outputs. As with `evaluate`, they may still be being computed. */
  run(inputs: Tensors): Tensors {
    const ports = (this.#ports ??= numbered.ports(this.handle));
    const wanted = ports[0];
    const outputs = ports[1];
    const numbers: number[] = [];
    for (let at = 0; at < wanted.length && inputs[wanted[at]!]; at++) {
      numbers[at] = numberOf(inputs[wanted[at]!]);
    }
    // The host says what is wrong, if anything is.
    if (numbers.length !== wanted.length || Object.keys(inputs).length !== wanted.length) {
      return this.submit(inputs).wait();
    }
    if (numbers.length > 2 || outputs.length !== 1) {
      const given = call(() => numbered.runWaveAll(this.handle, new Uint32Array(numbers)));
      return Object.fromEntries(outputs.map((name, at) => [name, new Tensor(given[at]!)]));
    }
    const number = numbered.runWave(this.handle, numbers[0] ?? 0, numbers[1] ?? 0);
    return { [outputs[0]!]: new Tensor(number || refused()) };
  }
}

/** A wave in flight. */
export class Completion extends Held<waves.Completion> {
  /** The wave's outputs. It can be waited for once. */
  wait(): Tensors {
    return named(call(() => waves.Completion.wait(this.take())));
  }
}
