"""A model that answers one row a request, which Wavegate and its peers serve from one folder."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from harness.client import Json, encode
from harness.timing import Array


@dataclass(frozen=True)
class Model:
    name: str
    folder: Path

    def save(self, wave: Json, **weights: Array) -> None:
        self.folder.mkdir()
        (self.folder / "wave.json").write_bytes(encode(wave))
        for name, array in weights.items():
            np.save(self.folder / f"{name}.npy", array)

    def wave(self) -> Json:
        return dict(json.loads((self.folder / "wave.json").read_text()))

    def width(self) -> int:
        return int(self.wave()["inputs"]["x"]["shape"][1])

    def files(self) -> dict[str, Path]:
        return {file.stem: file for file in self.folder.glob("*.npy")}

    def weights(self) -> dict[str, Array]:
        return {name: np.load(file) for name, file in self.files().items()}


# A peer's way to run a model on some rows.
Infer = Callable[[Array], np.ndarray[Any, Any]]
