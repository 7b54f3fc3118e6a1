// Adds 1 to the job's input `x`, `turns` times, and reads each sum before it makes the next.

import * as wg from "wavegate";

/** @param {number} turns */
export default function main(turns) {
  let { x } = wg.inputs();
  for (let turn = 0; turn < turns; turn++) {
    const next = x.add(1);
    x.dispose();
    x = next;
    x.data();
  }
  wg.output("y", x);
}
