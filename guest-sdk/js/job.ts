// The job that this guest is running.

import * as job from "wavegate:host/job@0.1.0";

import { call } from "./errors";
import type { Tensor } from "./tensors";
import { lend, named, type Tensors } from "./waves";

export interface Device {
  id: string;
  name: string;
  memoryBytes: number;
  candidates: string[];
}

/** The descriptor's `inputs`. */
export function inputs(): Tensors {
  return named(call(job.inputs));
}

/** Adds a tensor to the result's `outputs`, where `store` and `keep` can name it too. */
export function output(name: string, tensor: Tensor): void {
  lend({ tensor }, (given) => job.output(name, given[0]![1]));
}

/** The devices that the job's waves may run on. */
export function devices(): Device[] {
  return call(job.devices).map((device) => ({
    ...device,
    memoryBytes: Number(device.memoryBytes),
  }));
}

/** Tells a caller who follows the job how far it has come. */
export function progress(done: number, total: number): void {
  job.progress(BigInt(Math.floor(done)), BigInt(Math.floor(total)));
}

/** Sends JSON data to a caller who follows the job. Tensors in it become arrays. */
export function emit(value: unknown): void {
  call(() => job.emit(JSON.stringify(value) ?? "null"));
}
