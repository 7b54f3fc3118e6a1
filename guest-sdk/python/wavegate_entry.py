"""The component's export, which calls `main` in the project's guest.py."""

import json
import sys
import traceback

import guest
import wit_world
from componentize_py_types import Err
from wavegate import WavegateError, _host
from wavegate.job import to_json
from wit_world.imports import job
from wit_world.imports.errors import Error

_found: object = getattr(guest, "main", None)
if not callable(_found):
    raise TypeError("guest.py must define a function named main")
main = _found

# Keeps what the guest prints in order with the rest of its log.
sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]


def _main() -> str | None:
    _host.has_job = True
    # The interpreter's state was saved at build time, and with it the generator's.
    if random := sys.modules.get("random"):
        random.seed()
    args = json.loads(job.args())
    result = main(**args) if isinstance(args, dict) else main() if args is None else main(args)
    return None if result is None else to_json(result)


class WitWorld(wit_world.WitWorld):
    def run(self) -> str | None:
        try:
            return _main()
        except WavegateError as error:
            traceback.print_exc()
            raise Err(Error(error.code, error.detail, error.pointer)) from None
        except BaseException as error:  # noqa: BLE001
            traceback.print_exc()
            raise Err(Error("guest-failed", f"{type(error).__name__}: {error}", None)) from None
        finally:
            sys.stdout.flush()
