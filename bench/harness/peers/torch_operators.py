"""The cases of `operator_cases` in PyTorch, timed on the device."""

import statistics

import torch
from torch import Tensor

from harness.operator_cases import CASES, Operand, elements
from harness.timing import Array, spread

DTYPES = {"f16": torch.float16, "f32": torch.float32, "i64": torch.int64}
CALLS = 9
# The device waits so long before each call, so that the host's time to launch it does not count.
WAIT_CYCLES = 1_000_000
WORD = (1 << 32) - 1


def start() -> None:
    """Sums are in f32, as Wavegate's are. Each case runs once, which loads its kernels."""
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = False
    torch.backends.cuda.matmul.allow_fp16_reduced_precision_reduction = False
    for case in CASES:
        case.pytorch(torch, *map(_draw, case.operands))
    torch.cuda.synchronize()


def _draw(operand: Operand) -> Tensor:
    """From what fill.wgsl writes."""
    mixed = torch.arange(elements(operand), device="cuda") * 2654435761 & WORD
    unit = (((mixed ^ mixed >> 15) * 2246822519 & WORD) >> 8).float() / 2**24
    return (unit * operand.span + operand.low).to(DTYPES[operand.dtype]).reshape(operand.shape)


def run(position: int, samples: int) -> tuple[float, Array]:
    """The median device time in µs, and samples of the result."""
    case, times = CASES[position], []
    operands = [_draw(operand) for operand in case.operands]
    before, after = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    for _ in range(CALLS):
        torch.cuda._sleep(WAIT_CYCLES)
        before.record()
        result = case.pytorch(torch, *operands)
        after.record()
        after.synchronize()
        times.append(before.elapsed_time(after) * 1e3)
    sampled = result.flatten()[spread(result.numel(), samples)]
    return statistics.median(times), sampled.double().cpu().numpy()
