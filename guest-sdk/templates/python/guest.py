import wavegate as wg


def main(temperature: float) -> dict[str, float]:
    inputs = wg.inputs()
    x, w, b = inputs["x"], inputs["w"], inputs["b"]
    y = wg.softmax((x @ w + b) / temperature)
    wg.output("y", y)
    return {"largest": y.max().item()}
