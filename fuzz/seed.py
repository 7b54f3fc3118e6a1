"""Fills fuzz/corpus from the test cases that scripts/setup exports, and from the examples."""

import base64
import json
import shutil
from pathlib import Path
from typing import Any

import numpy as np

ROOT = Path(__file__).parent.parent
CORPUS = ROOT / "fuzz/corpus"
LONGEST_BYTES = 8000


def save(target: str, name: str, text: str) -> None:
    if len(text) <= LONGEST_BYTES:
        (CORPUS / target / name).write_text(text)


def numbers(tensor: dict[str, Any]) -> list[float]:
    """The first few, which is enough for a tensor that decides a shape."""
    kind, bits = tensor["dtype"][0], tensor["dtype"][1:]
    if "base64" not in tensor or not bits.isdigit():
        return [1]
    elements = np.frombuffer(base64.b64decode(tensor["base64"]), f"<{kind}{int(bits) // 8}")
    return np.nan_to_num(elements[:8].astype(float)).tolist() if elements.size <= 8 else [1]


def main() -> None:
    shutil.copytree(ROOT / "fuzz/cases", CORPUS, dirs_exist_ok=True)
    for cases in (ROOT / ".tools/onnx-cases").glob("*.jsonl"):
        for at, line in enumerate(cases.read_text().splitlines()):
            job, name = json.loads(line)["job"], f"{cases.stem}-{at}"
            inputs = {k: [x["dtype"], x["shape"], numbers(x)] for k, x in job["inputs"].items()}
            save("contract", name, json.dumps({"wave": job["wave"], "inputs": inputs}))
            if at % 8 == 0:
                save("descriptor", name, json.dumps(job))
    for case in (ROOT / ".tools/wgsl-cases").glob("*.json"):
        node = json.loads(case.read_text())["job"]["wave"]["nodes"][0]
        save("wgsl", case.stem, node["attrs"]["source"])
    for shader in ROOT.glob("*/kernels/*.wgsl"):
        save("wgsl", f"{shader.parent.parent.name}-{shader.stem}", shader.read_text())


if __name__ == "__main__":
    main()
