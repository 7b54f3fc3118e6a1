"""The figures of a run, as a table and as JSON."""

import dataclasses
import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from harness.client import Json

WAVEGATE = "wavegate"
RATE = "req/s"
# Not compared, since servers that answer at different rates do different amounts of work.
CORES = "cores"


@dataclass(frozen=True)
class Row:
    name: str
    unit: str
    # Wavegate's figure and each peer's, as far as they could be measured.
    figures: dict[str, float]
    # The ratio that Wavegate aims for.
    target: float | None = None
    note: str = ""
    detail: Json = field(default_factory=dict)

    def ratio(self) -> float | None:
        """How many times better Wavegate is than the best peer."""
        ours = self.figures.get(WAVEGATE)
        peers = [figure for name, figure in self.figures.items() if name != WAVEGATE]
        if not ours or not peers or self.unit == CORES:
            return None
        return ours / max(peers) if self.unit == RATE else min(peers) / ours

    def line(self) -> str:
        peers = dict(self.figures)
        ours = _number(peers.pop(WAVEGATE)) if WAVEGATE in peers else "-"
        verdict = ""
        if (ratio := self.ratio()) is not None:
            verdict = f"{ratio:.2f}x"
            if self.target:
                verdict += f" {'meets' if ratio >= self.target else 'MISSES'} {self.target:.3g}"
        rest = [f"{name} {_number(figure)}" for name, figure in peers.items()]
        rest += [f"[{self.note}]"] if self.note else []
        return f"{self.name:<32}{ours:>9} {self.unit:<6} {verdict:<19} {', '.join(rest)}".rstrip()


def bounded(name: str, unit: str, figure: float, limit: float, note: str = "") -> Row:
    """A figure that has a limit to stay under, in place of a peer."""
    return Row(name, unit, {WAVEGATE: float(figure), "limit": limit}, 1, note)


def _number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def summary(trace: Json) -> str:
    """How a wave ran, in a few words."""
    kinds = "+".join(trace["candidates"])
    note = f"{trace['device']} {kinds} {_number(trace['device_ns'] / 1e3)} us"
    if sleeping_us := trace.get("sleeping_client_us"):
        note += f"; {_number(sleeping_us)} us to a client that sleeps"
    return note


class Report:
    """Prints and saves each row as it comes, so that a run that is cut short keeps its figures."""

    def __init__(self, file: Path, setting: Json) -> None:
        self.failures: list[str] = []
        self._rows: list[Json] = []
        self._file = file
        self._setting = setting

    def add(self, row: Row) -> None:
        print(row.line())
        self._rows.append(dataclasses.asdict(row) | {"ratio": row.ratio()})
        self._save()

    @contextmanager
    def attempt(self, what: str) -> Iterator[None]:
        """Records a failure, and lets the run go on."""
        try:
            yield
        except Exception as error:  # noqa: BLE001
            self.failures.append(f"{what}: {type(error).__name__}: {error}")
            print("FAILED", " ".join(self.failures[-1].split())[:400])
            self._save()

    def _save(self) -> None:
        results = self._setting | {"rows": self._rows, "failures": self.failures}
        self._file.write_text(json.dumps(results, indent=1) + "\n")
