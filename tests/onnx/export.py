"""Writes the cases that tests/tests/onnx.rs runs into a folder, as one JSON document a line.

node.jsonl has the node tests from the onnx package. seeded.jsonl has random uses of the operators
with many settings, answered by ONNX Runtime or NumPy.
"""

import argparse
from collections.abc import Iterable, Iterator
from pathlib import Path

import onnx
import seeded
from cases import DTYPES, Array, Case, write
from onnx import TensorProto, ValueInfoProto, numpy_helper

NODE_TESTS = Path(onnx.__file__).parent / "backend/test/data/node"

# The tolerances of ONNX's own test runner.
RELATIVE = 1e-3
RELATIVE_BF16 = 2**-6
ABSOLUTE = 1e-7


def tensors(test: Path, kind: str, ports: Iterable[ValueInfoProto]) -> dict[str, Array]:
    def load(index: int) -> Array:
        return numpy_helper.to_array(onnx.load_tensor(test / f"test_data_set_0/{kind}_{index}.pb"))

    return {port.name: load(index) for index, port in enumerate(ports)}


def node_cases() -> Iterator[Case]:
    """Those whose inputs and outputs a job can hold. The service refuses what else it lacks."""
    for test in sorted(NODE_TESTS.iterdir()):
        model = onnx.load(test / "model.onnx")
        graph = model.graph
        if all(port.type.tensor_type.elem_type in DTYPES for port in [*graph.input, *graph.output]):
            is_bf16 = graph.output[0].type.tensor_type.elem_type == TensorProto.BFLOAT16
            yield Case(
                test.name,
                model,
                tensors(test, "input", graph.input),
                tensors(test, "output", graph.output),
                RELATIVE_BF16 if is_bf16 else RELATIVE,
                ABSOLUTE,
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--rounds", type=int, default=12, help="seeded cases of each kind")
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    write(arguments.folder / "node.jsonl", node_cases())
    write(arguments.folder / "seeded.jsonl", seeded.cases(arguments.seed, arguments.rounds))


if __name__ == "__main__":
    main()
