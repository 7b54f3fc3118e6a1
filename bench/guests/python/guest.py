"""Adds 1 to the job's input `x`, in a wave for each turn. It may read each sum."""

import wavegate as wg


def main(args: list[int]) -> None:
    turns, reads = args
    x = wg.inputs()["x"]
    for _ in range(turns):
        x = x + 1
        if reads:
            x.tobytes()
        else:
            wg.evaluate(x)
    wg.output("y", x)
