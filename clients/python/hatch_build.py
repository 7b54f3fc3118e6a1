"""Puts the binary in the wheel, with the guest SDK's array layer as that binary writes it.

The binary is `WAVEGATE_BINARY`, or else a release build of this checkout.
"""

import json
import os
import re
import subprocess
import sysconfig
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


def platform_tag(binary: Path) -> str:
    """The binary links only glibc and libgcc, and loads drivers when it runs. So the newest
    version of glibc that it names is all that it asks of a system."""
    platform = sysconfig.get_platform().replace("-", "_")
    minors = [int(minor) for minor in re.findall(rb"\0GLIBC_2\.(\d+)", binary.read_bytes())]
    return platform.replace("linux", f"manylinux_2_{max(minors)}") if minors else platform


class Hook(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        binary = str(Path(os.environ.get("WAVEGATE_BINARY") or self._compile()).resolve())
        self._scratch = tempfile.TemporaryDirectory()
        project = Path(self._scratch.name)
        subprocess.run([binary, "new", "python", project], check=True, capture_output=True)
        layer = project / ".wavegate/sdk/python/wavegate/array"
        build_data["force_include"][str(layer)] = "wavegate/array"
        build_data["shared_scripts"][binary] = "wavegate"
        build_data["pure_python"] = False
        build_data["tag"] = f"py3-none-{platform_tag(Path(binary))}"

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self._scratch.cleanup()

    def _compile(self) -> str:
        command = ["cargo", "build", "--release", "--locked", "--package=wavegate"]
        command.append("--message-format=json-render-diagnostics")
        messages = subprocess.check_output(command, cwd=self.root).splitlines()
        return next(str(path) for line in messages if (path := json.loads(line).get("executable")))
