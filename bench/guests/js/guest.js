// Adds `1 + turn * growth` to the job's input `x`, in a wave for each turn. It may read each sum.

import * as wg from "wavegate";

/** @param {number[]} args */
export default function main([turns, reads, growth]) {
  let { x } = wg.inputs();
  for (let turn = 0; turn < turns; turn++) {
    const next = x.add(1 + turn * growth);
    x.dispose();
    x = next;
    if (reads) x.data();
    else wg.evaluate(x);
  }
  wg.output("y", x);
}
