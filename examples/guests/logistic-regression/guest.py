"""Fits a logistic regression to the job's inputs `x`, [n, d], and `y`, [n], by gradient descent."""

import wavegate as wg


def main(rate: float, steps: int, report_every: int = 100) -> dict[str, float]:
    inputs = wg.inputs()
    x, y = inputs["x"], inputs["y"]
    w, b = wg.zeros(x.shape[1]), wg.tensor(0.0)
    for step in range(steps):
        if step % report_every == 0:
            wg.emit({"step": step, "loss": loss(x @ w + b, y)})
        miss = wg.sigmoid(x @ w + b) - y
        w, b = w - rate / len(x) * (miss @ x), b - rate * miss.mean()
        # One wave a step, the same each time. The weights never enter the guest.
        wg.evaluate(w, b)
        wg.progress(step + 1, steps)
    wg.output("w", w)
    wg.output("b", b)
    logits = x @ w + b
    accuracy = ((logits > 0) == (y > 0.5)).mean()
    return {"loss": loss(logits, y).item(), "accuracy": accuracy.item()}


def loss(logits: wg.Tensor, y: wg.Tensor) -> wg.Tensor:
    """The mean cross-entropy."""
    return (wg.softplus(logits) - y * logits).mean()
