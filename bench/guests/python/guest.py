"""Adds 1 to the job's input `x`, `turns` times, and reads each sum before it makes the next."""

import wavegate as wg


def main(turns: int) -> None:
    x = wg.inputs()["x"]
    for _ in range(turns):
        x = x + 1
        x.tobytes()
    wg.output("y", x)
