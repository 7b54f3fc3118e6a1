import * as operators from "wavegate:host/operators@0.1.0";
import { type Dtype, Tensor as Handle } from "wavegate:host/tensors@0.1.0";

import * as elements from "./elements";
import type { Element, Nested, TypedArray } from "./elements";
import { call } from "./errors";
import { Held, tidy } from "./handles";

export type { Dtype };
/** Numbers take the dtype that the operator wants in their place, or else `f32`. */
export type Operand = Tensor | Element | readonly number[] | readonly bigint[];
type Axes = number | readonly number[];

/** An immutable array. Its dtype and shape are known at once. Reading it computes it. */
export class Tensor extends Held<Handle> {
  get dtype(): Dtype {
    return this.handle.dtype();
  }

  get shape(): number[] {
    return Array.from(this.handle.shape(), Number);
  }

  get size(): number {
    return this.shape.reduce((count, extent) => count * extent, 1);
  }

  /** The elements in row-major order. `f16` and `bf16` come as a `Float32Array`. */
  data(): TypedArray {
    const dtype = this.dtype;
    if (!elements.isPlain(dtype)) return tidy(() => this.cast("f32").data());
    const bytes = call(() => this.handle.read());
    const whole = bytes.byteLength === bytes.buffer.byteLength ? bytes : bytes.slice();
    return new elements.ARRAYS[dtype](whole.buffer as ArrayBuffer);
  }

  /** The elements as nested arrays. */
  toArray(): Nested {
    const [dtype, data] = [this.dtype, this.data() as Iterable<number | bigint>];
    const flat = Array.from(data, (element) => elements.plain(dtype, element));
    return elements.nest(this.shape, flat);
  }

  /** The only element. */
  item(): number {
    const data = this.data();
    if (data.length !== 1) throw new RangeError(`${this} is not one element`);
    return Number(data[0]);
  }

  toJSON(): Nested {
    return this.toArray();
  }

  override toString(): string {
    return `Tensor(${this.dtype}[${this.shape.join(", ")}])`;
  }

  add(other: Operand): Tensor {
    return one("Add", [this, other]);
  }

  sub(other: Operand): Tensor {
    return one("Sub", [this, other]);
  }

  mul(other: Operand): Tensor {
    return one("Mul", [this, other]);
  }

  div(other: Operand): Tensor {
    return one("Div", [this, other]);
  }

  pow(exponent: Operand): Tensor {
    return one("Pow", [this, exponent]);
  }

  matmul(other: Operand): Tensor {
    return one("MatMul", [this, other]);
  }

  cast(to: Dtype): Tensor {
    return one("Cast", [this], { to });
  }

  /** One extent may be -1. */
  reshape(shape: readonly number[]): Tensor {
    return one("Reshape", [this, shape], { allowzero: true });
  }

  transpose(perm?: readonly number[]): Tensor {
    return one("Transpose", [this], { perm });
  }

  sum(axes?: Axes, keepdims = false): Tensor {
    return this.#reduce("ReduceSum", axes, keepdims);
  }

  mean(axes?: Axes, keepdims = false): Tensor {
    return this.#reduce("ReduceMean", axes, keepdims);
  }

  max(axes?: Axes, keepdims = false): Tensor {
    return this.#reduce("ReduceMax", axes, keepdims);
  }

  min(axes?: Axes, keepdims = false): Tensor {
    return this.#reduce("ReduceMin", axes, keepdims);
  }

  argmax(axis: number): Tensor {
    return one("ArgMax", [this], { axis, keepdims: false });
  }

  argmin(axis: number): Tensor {
    return one("ArgMin", [this], { axis, keepdims: false });
  }

  #reduce(operator: string, axes: Axes | undefined, keepdims: boolean): Tensor {
    return one(operator, [this, typeof axes === "number" ? [axes] : axes], { keepdims });
  }
}

/** A tensor of a number, nested arrays or a typed array. Plain numbers are `f32` by default. */
export function tensor(
  data: Nested | TypedArray,
  options: { dtype?: Dtype; shape?: readonly number[] } = {},
): Tensor {
  const [natural, flat] = ArrayBuffer.isView(data) ? [[data.length], data] : elements.flatten(data);
  const { dtype = elements.naturalDtype(flat), shape = natural } = options;
  if (!elements.isPlain(dtype))
    return tidy(() => tensor(flat, { dtype: "f64", shape }).cast(dtype));
  const packed = elements.pack(dtype, flat);
  const bytes = new Uint8Array(packed.buffer, packed.byteOffset, packed.byteLength);
  return new Tensor(call(() => Handle.create(dtype, BigUint64Array.from(shape, BigInt), bytes)));
}

/** One of the tenant's stored tensors. */
export function stored(name: string): Tensor {
  return new Tensor(call(() => Handle.stored(name)));
}

export function full(shape: readonly number[], value: Element, dtype: Dtype = "f32"): Tensor {
  return tidy(() => one("Expand", [tensor(value, { dtype }), shape]));
}

/** Computes several tensors now, in one wave, so that they share its work. */
export function evaluate(...tensors: Tensor[]): void {
  call(() => operators.evaluate(tensors.map((each) => each.handle)));
}

/** The first `count` outputs of any operator. It is checked now, and run when it is needed. */
export function apply(
  operator: string,
  inputs: readonly (Operand | undefined)[],
  attributes: Record<string, unknown> = {},
  count = 1,
): Tensor[] {
  const named: [string, operators.Argument][] = [];
  for (const name in attributes) {
    if (attributes[name] !== undefined) named.push([name, argument(attributes[name])]);
  }
  const handles = call(() => operators.apply(operator, inputs.map(argument), named, count));
  return handles.map((handle) => new Tensor(handle));
}

export function one(
  operator: string,
  inputs: readonly (Operand | undefined)[],
  attributes?: Record<string, unknown>,
): Tensor {
  return apply(operator, inputs, attributes)[0]!;
}

function argument(value: unknown): operators.Argument {
  if (value instanceof Tensor) return { tag: "tensor", val: value.handle };
  if (value === undefined) return { tag: "absent" };
  if (typeof value === "number") return { tag: "number", val: value };
  if (typeof value === "string") return { tag: "text", val: value };
  if (typeof value === "boolean" || typeof value === "bigint") {
    return { tag: "integer", val: elements.pack("i64", [value])[0] as bigint };
  }
  if (Array.isArray(value) && value.every((item) => typeof item === "number")) {
    return { tag: "numbers", val: Float64Array.from(value) };
  }
  if (Array.isArray(value) && value.every((item) => typeof item === "bigint")) {
    return { tag: "integers", val: elements.pack("i64", value) as BigInt64Array };
  }
  return { tag: "json", val: JSON.stringify(value) };
}
