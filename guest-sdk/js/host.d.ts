// The host interface, as componentize-js presents it. A refusal is thrown, with a `payload`.

declare module "wavegate:host/tensors@0.1.0" {
  // prettier-ignore
  export type Dtype =
    | "bool" | "i8" | "i16" | "i32" | "i64" | "u8" | "u16" | "u32" | "u64"
    | "f16" | "bf16" | "f32" | "f64";
  export class Tensor {
    static create(dtype: Dtype, shape: BigUint64Array, bytes: Uint8Array): Tensor;
    static stored(name: string): Tensor;
  }
}

declare module "wavegate:host/waves@0.1.0" {
  import { Tensor } from "wavegate:host/tensors@0.1.0";
  export class Wave {
    static parse(json: string): Wave;
    static stored(name: string): Wave;
    submit(inputs: [string, Tensor][]): Completion;
  }
  export class Completion {
    static wait(completion: Completion): [string, Tensor][];
  }
}

declare module "wavegate:host/operators@0.1.0" {
  export type Argument =
    | { tag: "absent" }
    | { tag: "integer"; val: bigint }
    | { tag: "number"; val: number }
    | { tag: "integers"; val: BigInt64Array }
    | { tag: "numbers"; val: Float64Array }
    | { tag: "text" | "json"; val: string };
}

declare module "wavegate:host/numbered@0.1.0" {
  import { Argument } from "wavegate:host/operators@0.1.0";
  import { Dtype, Tensor } from "wavegate:host/tensors@0.1.0";
  import { Wave } from "wavegate:host/waves@0.1.0";
  export type Input = { tag: "tensor" | "integer" | "number" } | { tag: "fixed"; val: Argument };
  export function adopt(handle: Tensor): number;
  export function share(tensor: number): Tensor;
  export function release(tensor: number): void;
  export function dtypeOf(tensor: number): Dtype;
  export function shape(tensor: number): BigUint64Array;
  export function read(tensor: number): Uint8Array;
  export function item(tensor: number): number;
  export function define(
    operator: string,
    inputs: Input[],
    attributes: [string, Argument][],
    outputs: number,
  ): number;
  export function applyAll(form: number, values: Float64Array): Uint32Array;
  export function apply(form: number, first: number, second: number): number;
  export function evaluateAll(tensors: Uint32Array): void;
  export function evaluate(first: number, second: number): boolean;
  export function refusal(): { code: string; detail: string; pointer?: string } | undefined;
  export function ports(wave: Wave): [string[], string[]];
  export function runWaveAll(wave: Wave, inputs: Uint32Array): Uint32Array;
  export function runWave(wave: Wave, first: number, second: number): number;
}

declare module "wavegate:host/job@0.1.0" {
  import { Tensor } from "wavegate:host/tensors@0.1.0";
  export function args(): string;
  export function inputs(): [string, Tensor][];
  export function output(name: string, value: Tensor): void;
  export function log(line: string): void;
  export function devices(): {
    id: string;
    name: string;
    memoryBytes: bigint;
    candidates: string[];
  }[];
  export function progress(done: bigint, total: bigint): void;
  export function emit(json: string): void;
}

declare module "wavegate:host/checkpoints@0.1.0" {
  import { Tensor } from "wavegate:host/tensors@0.1.0";
  export function save(state: Uint8Array, tensors: [string, Tensor][]): void;
  export function load(): { state: Uint8Array; tensors: [string, Tensor][] } | undefined;
}
