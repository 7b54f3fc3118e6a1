// A tensor as pixels.

import { div, fill, h } from "./dom.js";
import { brief } from "./format.js";
import { range } from "./range.js";
import { select } from "./widgets.js";

/** A longer side is sampled. */
const MOST_PIXELS = 2048;
/** Evenly spaced colours from the least value to the greatest. The legend's gradient is the same. */
const RAMP = [
  [13, 17, 48],
  [28, 73, 133],
  [18, 144, 156],
  [127, 212, 160],
  [252, 246, 196],
];

/** @typedef {{width: number, height: number, channels: number, isPlanar: boolean}} Form */

/** Height by width, with 3 or 4 channels first or last. @param {Tensor} tensor @returns {Form | undefined} */
export function pictureForm({ shape }) {
  const [a, b, c, ...rest] = shape.filter((extent) => extent > 1);
  if (b === undefined || rest.length) return undefined;
  if (c === undefined) return { height: a, width: b, channels: 1, isPlanar: false };
  if (c === 3 || c === 4) return { height: a, width: b, channels: c, isPlanar: false };
  return a === 3 || a === 4 ? { height: b, width: c, channels: a, isPlanar: true } : undefined;
}

/** @typedef {(pixel: number, channel: number) => number} Shader Gives 0 to 255 for a channel of RGBA. */

/** @param {Tensor} tensor @param {Form} form @param {number} least @param {number} most */
function shaders({ dtype, data }, { width, height, channels, isPlanar }, least, most) {
  const level = (/** @type {number} */ at) => (Number(data[at]) - least) / (most - least || 1);
  /** @type {Shader} */
  const colour = (pixel, channel) => {
    if (channel >= channels) return 255;
    const at = isPlanar ? channel * width * height + pixel : pixel * channels + channel;
    if (dtype === "u8") return Number(data[at]);
    return 255 * (least >= 0 && most <= 1 ? Number(data[at]) : level(at));
  };
  /** @type {Shader} */
  const ramp = (pixel, channel) => {
    const place = level(pixel) * (RAMP.length - 1);
    if (!Number.isFinite(place)) return 0;
    if (channel === 3) return 255;
    const low = Math.min(Math.floor(place), RAMP.length - 2);
    return RAMP[low][channel] + (place - low) * (RAMP[low + 1][channel] - RAMP[low][channel]);
  };
  /** @type {Shader} */
  const grey = (pixel, channel) => 255 * (channel === 3 ? 1 : level(pixel));
  /** @type {Shader} */
  const packed = (pixel, channel) => (Number(data[pixel]) >>> (8 * channel)) & 255;

  if (channels > 1) return new Map([["Colour", colour]]);
  const scaled = new Map([
    ["Heat", ramp],
    ["Grey", grey],
  ]);
  // Every value is opaque, if it is what WGSL's pack4x8unorm gives.
  return dtype === "u32" && least >= 0xff000000
    ? new Map([["Packed RGBA", packed], ...scaled])
    : scaled;
}

/** @param {Tensor} tensor @param {Form} form */
export function picture(tensor, form) {
  const [width, height] = [Math.min(form.width, MOST_PIXELS), Math.min(form.height, MOST_PIXELS)];
  const canvas = h("canvas", {
    width,
    height,
    role: "img",
    "aria-label": `${form.width} by ${form.height} pixels`,
  });
  canvas.style.maxWidth = `${(75 * form.width) / form.height}vh`;
  canvas.classList.toggle("coarse", width < 256);
  /** @param {number} across @param {number} down Fractions of the sides. */
  const pixelAt = (across, down) =>
    Math.floor(down * form.height) * form.width + Math.floor(across * form.width);
  const { least, most } = range(tensor.data);
  const all = shaders(tensor, form, least, most);
  const [legend, pointed] = [div("tools"), h("code")];

  function draw(/** @type {string} */ name) {
    const [shade, image] = [/** @type {Shader} */ (all.get(name)), new ImageData(width, height)];
    const { data } = image;
    for (let at = 0; at < width * height; at++) {
      const pixel = pixelAt(((at % width) + 0.5) / width, (Math.floor(at / width) + 0.5) / height);
      for (let channel = 0; channel < 4; channel++) data[4 * at + channel] = shade(pixel, channel);
    }
    canvas.getContext("2d")?.putImageData(image, 0, 0);
    const scale = div("ramp");
    const stops = name === "Heat" ? RAMP.map((it) => `rgb(${it})`) : ["black", "white"];
    scale.style.background = `linear-gradient(to right, ${stops})`;
    fill(
      legend,
      ["Heat", "Grey"].includes(name) && least <= most && [brief(least), scale, brief(most)],
    );
  }
  canvas.addEventListener("pointermove", ({ offsetX, offsetY }) => {
    const pixel = pixelAt(offsetX / canvas.clientWidth, offsetY / canvas.clientHeight);
    const value = form.channels === 1 ? ` = ${tensor.data[pixel] ?? ""}` : "";
    fill(pointed, `[${Math.floor(pixel / form.width)}, ${pixel % form.width}]${value}`);
  });
  const names = [...all.keys()];
  draw(names[0]);
  return [
    div("picture", canvas),
    div("tools note", names.length > 1 && select("Colours", names, draw), legend, pointed),
  ];
}
