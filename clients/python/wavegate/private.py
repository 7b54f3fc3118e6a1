"""A service on this machine, which ends with its client."""

import importlib.metadata
import os
import secrets
import subprocess
import tempfile
from pathlib import Path

from .client import Client

# The shell outlives Python however that ends, and learns of it when its input closes.
KEEPER = """
scratch=$1; shift
"$@" </dev/null & service=$!
exec >&-
read -r _
kill $service 2>/dev/null; wait $service; rm -rf "$scratch"
"""
READY = "listening on "


def local(data: Path | str | None = None) -> Client:
    """Starts the wheel's own binary, as its operator. Without `data`, nothing stored lasts."""
    binary, scratch, token = _binary(), Path(tempfile.mkdtemp()), secrets.token_hex(32)
    caches = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    environment = {"WAVEGATE_CACHE": str(caches / "wavegate"), **os.environ}
    # As a node it would make its own token the whole cluster's.
    environment.pop("WAVEGATE_CLUSTER", None)
    serve = ["serve", "--listen=127.0.0.1:0", f"--data={data or scratch / 'data'}"]
    with (scratch / "log").open("w") as log:
        keeper = subprocess.Popen(
            ["sh", "-c", KEEPER, "wavegate", scratch, binary, *serve],
            env=environment | {"WAVEGATE_ADMIN_TOKEN": token},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            text=True,
            # Ctrl-C in a notebook is for the job, and not for the service.
            start_new_session=True,
        )
    line = keeper.stdout.readline() if keeper.stdout else ""
    if not line.startswith(READY):
        cause = (scratch / "log").read_text().strip()
        keeper.communicate()
        raise RuntimeError(f"the service did not start: {cause}")
    client = Client(line.removeprefix(READY).strip(), token)
    client.cleanup.callback(keeper.communicate)
    return client


def _binary() -> Path:
    files = importlib.metadata.files("wavegate") or []
    return next(Path(file.locate()) for file in files if file.parts[-2:] == ("bin", "wavegate"))
