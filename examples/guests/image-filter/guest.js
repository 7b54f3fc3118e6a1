// Finds the edges in the job's input `image`, u8 [height, width]: a Gaussian blur, then Sobel.
// It is all one wave, which runs when the guest has returned.

import * as wg from "wavegate";

// prettier-ignore
const SOBEL = [
  [[[-1, 0, 1], [-2, 0, 2], [-1, 0, 1]]],
  [[[-1, -2, -1], [0, 0, 0], [1, 2, 1]]],
];

/** @param {{ sigma: number }} args */
export default function main({ sigma }) {
  if (!(sigma > 0 && sigma <= 32)) throw new RangeError("sigma must be above 0, and 32 at most");
  const { image } = wg.inputs();
  const bell = gaussian(sigma);
  let pixels = image.cast("f32").reshape([1, 1, ...image.shape]);
  pixels = filter(pixels, bell.reshape([1, 1, 1, -1]));
  pixels = filter(pixels, bell.reshape([1, 1, -1, 1]));
  const slopes = filter(pixels, wg.tensor(SOBEL));
  const edges = wg.reduceL2(slopes, { axes: [1] }).reshape(image.shape);
  // A cast saturates, so strong edges are 255.
  wg.output("edges", wg.round(edges).cast("u8"));
}

/** @param {number} sigma */
function gaussian(sigma) {
  const radius = Math.ceil(3 * sigma);
  const height = (/** @type {number} */ at) => Math.exp(-((at - radius) ** 2) / (2 * sigma ** 2));
  const bell = wg.tensor(Array.from({ length: 2 * radius + 1 }, (_, at) => height(at)));
  return bell.div(bell.sum());
}

/**
 * Convolves, with the border's pixels repeated so that the size stays the same.
 * @param {wg.Tensor} pixels
 * @param {wg.Tensor} weights
 */
function filter(pixels, weights) {
  const margins = weights.shape.slice(2).map((extent) => (extent - 1) / 2);
  const padded = wg.pad(pixels, [...margins, ...margins], { axes: [2, 3], mode: "edge" });
  return wg.conv(padded, weights);
}
