"""Adds `1 + turn * growth` to the input `x`, in a wave for each turn. It may read each sum."""

import wavegate as wg


def main(args: list[int]) -> None:
    turns, reads, growth = args
    x = wg.inputs()["x"]
    for turn in range(turns):
        x = x + (1 + turn * growth)
        if reads:
            x.tobytes()
        else:
            wg.evaluate(x)
    wg.output("y", x)
