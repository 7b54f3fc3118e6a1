"""A model in Triton's Python backend, the only one in NVIDIA's wheel."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import triton_python_backend_utils as backend

from harness.model import Model
from harness.peers.graphed import batched


class TritonPythonModel:
    def initialize(self, arguments: dict[str, str]) -> None:
        config = json.loads(arguments["model_config"])
        name, folder = (config["parameters"][key]["string_value"] for key in ("name", "folder"))
        most_rows = config["max_batch_size"] if "dynamic_batching" in config else 1
        self._infer = batched(Model(name, Path(folder)), most_rows)

    def execute(self, requests: list[Any]) -> list[Any]:
        rows = [backend.get_input_tensor_by_name(request, "x").as_numpy() for request in requests]
        answers = self._infer(np.concatenate(rows))
        return [backend.InferenceResponse([backend.Tensor("y", y[None])]) for y in answers]
