// Between nested arrays and typed arrays.

import type { Dtype } from "wavegate:host/tensors@0.1.0";

export const ARRAYS = {
  bool: Uint8Array,
  i8: Int8Array,
  i16: Int16Array,
  i32: Int32Array,
  i64: BigInt64Array,
  u8: Uint8Array,
  u16: Uint16Array,
  u32: Uint32Array,
  u64: BigUint64Array,
  f32: Float32Array,
  f64: Float64Array,
};

/** JavaScript has no arrays of the two 16-bit floats. */
export type Plain = keyof typeof ARRAYS;
export type TypedArray = InstanceType<(typeof ARRAYS)[Plain]>;
export type Element = number | bigint | boolean;
export type Nested = Element | readonly Nested[];

export function isPlain(dtype: Dtype): dtype is Plain {
  return dtype !== "f16" && dtype !== "bf16";
}

export function flatten(data: Nested): [shape: number[], elements: Element[]] {
  const shape: number[] = [];
  let level = [data];
  while (level.some(Array.isArray)) {
    const extent = (level[0] as Nested[]).length;
    if (level.some((row) => !Array.isArray(row) || row.length !== extent)) {
      throw new RangeError(`the arrays at depth ${shape.length + 1} differ in length`);
    }
    shape.push(extent);
    level = (level as Nested[][]).flat(1);
  }
  return [shape, level as Element[]];
}

export function naturalDtype(data: TypedArray | Element[]): Plain {
  if (!Array.isArray(data)) {
    const dtypes = Object.keys(ARRAYS) as Plain[];
    return dtypes.findLast((dtype) => data instanceof ARRAYS[dtype]) ?? "u8";
  }
  return typeof data[0] === "boolean" ? "bool" : typeof data[0] === "bigint" ? "i64" : "f32";
}

export function pack(dtype: Plain, elements: TypedArray | Element[]): TypedArray {
  if (!(dtype in ARRAYS)) throw new RangeError(`there is no dtype "${dtype}"`);
  if (elements instanceof ARRAYS[dtype]) return elements;
  const packed = new ARRAYS[dtype](elements.length);
  const convert = dtype === "i64" || dtype === "u64" ? BigInt : Number;
  elements.forEach((element: Element, at: number) => {
    packed[at] = convert(element);
    // A typed array would wrap an integer in silence.
    if (dtype[0] !== "f" && packed[at] != element) {
      throw new RangeError(`${dtype} cannot hold ${element}`);
    }
  });
  return packed;
}

/** A `bigint` becomes a number where that is exact. */
export function plain(dtype: Dtype, element: number | bigint): Element {
  if (dtype === "bool") return element !== 0;
  return Number.isSafeInteger(Number(element)) ? Number(element) : element;
}

export function nest(shape: readonly number[], elements: Element[]): Nested {
  const [extent, ...inner] = shape;
  if (extent === undefined) return elements[0]!;
  if (!inner.length) return elements;
  const step = elements.length / extent;
  const row = (at: number) => nest(inner, elements.slice(at * step, (at + 1) * step));
  return Array.from({ length: extent }, (_, at) => row(at));
}
