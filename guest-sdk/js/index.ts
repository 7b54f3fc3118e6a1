// Write Wavegate guests in JavaScript or TypeScript.

/// <reference path="./host.d.ts" />

export * from "./checkpoints";
export type { Element, Nested, TypedArray } from "./elements";
export { WavegateError } from "./errors";
export { tidy } from "./handles";
export * from "./job";
export * from "./ops";
export { apply, type Dtype, evaluate, full, type Operand, stored, Tensor, tensor } from "./tensors";
export { Completion, type Tensors, Wave } from "./waves";
