import * as wg from "wavegate";

/** @param {{ temperature: number }} args */
export default function main({ temperature }) {
  const { x, w, b } = wg.inputs();
  const y = wg.softmax(x.matmul(w).add(b).div(temperature));
  wg.output("y", y);
  return { largest: y.max().item() };
}
