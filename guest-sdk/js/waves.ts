import type { Tensor as Handle } from "wavegate:host/tensors@0.1.0";
import * as waves from "wavegate:host/waves@0.1.0";

import { call } from "./errors";
import { Held } from "./handles";
import { Tensor } from "./tensors";

export type Tensors = Record<string, Tensor>;

export function named(handles: [string, Handle][]): Tensors {
  return Object.fromEntries(handles.map(([name, handle]) => [name, new Tensor(handle)]));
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
    const given = Object.entries(inputs).map(([name, x]): [string, Handle] => [name, x.handle]);
    return new Completion(call(() => this.handle.submit(given)));
  }

  run(inputs: Tensors): Tensors {
    return this.submit(inputs).wait();
  }
}

/** A wave in flight. */
export class Completion extends Held<waves.Completion> {
  /** The wave's outputs. It can be waited for once. */
  wait(): Tensors {
    return named(call(() => waves.Completion.wait(this.take())));
  }
}
