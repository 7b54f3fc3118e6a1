"""Between NumPy's arrays and the service's formats."""

import base64
import io
import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import numpy.typing as npt

from .array import Dtype
from .array.elements import CODES
from .transport import Body, Json

Array = npt.NDArray[Any]
NPY = "application/x-npy"
SAFETENSORS = "application/x-safetensors"
DTYPES = {np.dtype(f"<{code}"): name for name, code in CODES.items()}


@dataclass(frozen=True)
class Elements:
    """A tensor's type, and its little-endian bytes in row-major order."""

    dtype: Dtype
    shape: tuple[int, ...]
    data: bytes | memoryview

    @classmethod
    def of(cls, value: npt.ArrayLike) -> "Elements":
        array = np.asarray(value)
        little = array.dtype.newbyteorder("<")
        if little not in DTYPES:
            raise TypeError(f"no tensor has the dtype {array.dtype}")
        flat = np.ascontiguousarray(array, little).reshape(-1)
        return cls(DTYPES[little], array.shape, flat.view(np.uint8).data)

    def json(self) -> Json:
        text = base64.b64encode(self.data).decode()
        return {"dtype": self.dtype, "shape": list(self.shape), "base64": text}

    def npy(self) -> Body:
        header = io.BytesIO()
        descr = np.dtype(f"<{CODES[self.dtype]}").str
        fields = {"descr": descr, "fortran_order": False, "shape": self.shape}
        np.lib.format.write_array_header_1_0(header, fields)
        return [header.getvalue(), self.data]

    def array(self) -> Array:
        """NumPy has no `bf16`, so that is widened to `float32`, which holds it exactly."""
        if self.dtype == "bf16":
            wide: Array = np.frombuffer(self.data, "<u2").astype("<u4") << 16
            return wide.view("<f4").reshape(self.shape)
        return np.frombuffer(self.data, f"<{CODES[self.dtype]}").reshape(self.shape)


def plain(value: Any) -> Any:
    """Numbers and nested lists of them, as JSON can hold them."""
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    if isinstance(value, Sequence) and not isinstance(value, str):
        return [plain(item) for item in value]
    return json.dumps(value) if isinstance(value, float) and not np.isfinite(value) else value


def from_json(tensor: Json) -> Array:
    code = "f4" if tensor["dtype"] == "bf16" else CODES[tensor["dtype"]]
    array = np.array(tensor["data"], code).reshape(tensor["shape"])
    if tensor["dtype"] != "bf16":
        return array
    # The text is the shortest that reads back as the same bf16, which need not be its exact value.
    rounded: Array = (array.reshape(-1).view("u4") + 0x8000) & 0xFFFF0000
    return rounded.view("f4").reshape(array.shape)


def write_safetensors(tensors: dict[str, Elements], metadata: dict[str, str]) -> Body:
    """The file's parts. The tensors' bytes are not copied."""
    header: Json = {"__metadata__": metadata}
    end = 0
    for name, it in tensors.items():
        offsets = (end, end := end + len(it.data))
        header[name] = {"dtype": it.dtype.upper(), "shape": it.shape, "data_offsets": offsets}
    text = json.dumps(header).encode()
    return [len(text).to_bytes(8, "little") + text, *(it.data for it in tensors.values())]


def read_safetensors(file: bytearray) -> tuple[dict[str, Elements], dict[str, str]]:
    """The tensors, which are views of the file, and its metadata."""
    start = 8 + int.from_bytes(file[:8], "little")
    header, data = json.loads(file[8:start]), memoryview(file)[start:]
    metadata = header.pop("__metadata__", {})
    tensors = {
        name: Elements(it["dtype"].lower(), tuple(it["shape"]), data[slice(*it["data_offsets"])])
        for name, it in header.items()
    }
    return tensors, metadata
