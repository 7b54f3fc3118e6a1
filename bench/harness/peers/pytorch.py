"""PyTorch on the GPU, in process, with its data there before and after."""

import dataclasses
import math
from collections.abc import Callable

import torch
from torch import Tensor

from harness.timing import Array, Sampled, Timing, clock
from harness.waves import RATE, VOLATILITY

DTYPES = {"f16": torch.float16, "f32": torch.float32}
STREAMED_CALLS = 16
ROOT_HALF = math.sqrt(0.5)


def start() -> None:
    torch.ones(1, device="cuda").item()


def clock_launches(launch: Callable[[], object]) -> Timing:
    synchronize = torch.cuda.current_stream().synchronize

    def call() -> None:
        launch()
        synchronize()

    synchronize()
    return clock(call)


def _on_host(*tensors: Tensor) -> list[Array]:
    return [tensor.double().cpu().numpy() for tensor in tensors]


def _call_price(spot: Tensor, strike: Tensor, years: Tensor) -> Tensor:
    deviation = VOLATILITY * years.sqrt()
    d1 = ((spot / strike).log() + (RATE + VOLATILITY**2 / 2) * years) / deviation
    p1 = 0.5 * (1 + (d1 * ROOT_HALF).erf())
    p2 = 0.5 * (1 + ((d1 - deviation) * ROOT_HALF).erf())
    return spot * p1 - strike * (-RATE * years).exp() * p2


def price(elements: int, indices: list[int]) -> Sampled:
    inputs = [torch.rand(elements, device="cuda") + 0.5 for _ in range(3)]
    compiled = torch.compile(_call_price)
    timing = clock_launches(lambda: compiled(*inputs))
    return timing, _on_host(*(vector[indices] for vector in (*inputs, compiled(*inputs))))


def matmul(dtype: str, shape: tuple[int, int, int], rows: list[int], columns: list[int]) -> Sampled:
    """cuBLAS. PyTorch leaves TF32 off, and here sums in f32 throughout, as Wavegate does."""
    torch.backends.cuda.matmul.allow_fp16_reduced_precision_reduction = False
    m, k, n = shape
    a, b = ((torch.rand(size, device="cuda") - 0.5).to(DTYPES[dtype]) for size in ((m, k), (k, n)))
    y = a @ b
    timing = clock_launches(lambda: torch.mm(a, b, out=y))
    stream = clock_launches(lambda: [torch.mm(a, b, out=y) for _ in range(STREAMED_CALLS)])
    timing = dataclasses.replace(timing, streamed_us=stream.median_us / STREAMED_CALLS)
    return timing, _on_host(a[rows], b[:, columns], y[rows][:, columns])


def read_us(size_bytes: int) -> float:
    """How long memory takes to move this much: half the time of a copy, which moves it twice."""
    source = torch.rand(size_bytes // 4, device="cuda")
    target = torch.empty_like(source)
    copies = 8
    return (
        clock_launches(lambda: [target.copy_(source) for _ in range(copies)]).median_us / copies / 2
    )


def k_means(data: Array, k: int, turns: int) -> Sampled:
    """The example guest's loop in eager mode, with the distances as one `addmm`."""
    points = torch.from_numpy(data).cuda()
    labels = torch.arange(k, device=points.device)[:, None]

    def cluster() -> Tensor:
        centres = points[:k]
        for _ in range(turns):
            distances = torch.addmm((centres * centres).sum(1), points, centres.T, alpha=-2)
            members = (labels == distances.argmin(1)).float()
            counts = members.sum(1, keepdim=True)
            before, centres = centres, torch.where(counts > 0, members @ points / counts, centres)
            (centres - before).abs().max().item()
        return centres

    return clock_launches(cluster), _on_host(cluster())
