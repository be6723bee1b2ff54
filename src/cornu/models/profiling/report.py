"""What `Model.profile` gives: numbers, a table and a trace."""

from __future__ import annotations

import dataclasses
import io
import json
from typing import Any, NamedTuple

from cornu.common.console import in_bytes
from cornu.io.atomic import FilePath, replacing
from cornu.models.profiling.layers import LayerProfile
from cornu.models.tables import Report


class Step(NamedTuple):
    """When a step asked for its batch, had it, and ended, in seconds."""

    asked: float
    began: float
    ended: float
    compiles: bool


def _in_flops(count: float | None) -> str:
    if count is None:
        return "?"
    power = min((len(str(int(count))) - 1) // 3, 5)
    return f"{count / 1000**power:.4g} {' kMGTP'[power]}".strip()


def _in_ms(seconds: float | None) -> str:
    return "" if seconds is None else f"{seconds * 1e3:.2f}"


class Profile(Report):
    """Where a step's time goes. It prints as a table, which in a notebook is HTML.

    Attributes:
        layers: A `LayerProfile` for the model and for each layer, in the order of their calls.
        step_seconds: The mean time of a step, without those that compiled.
        shares: The parts of that time for waiting for "data", to "compute" and to "update".
        compilations: How many programs were compiled for the steps.
        flops: An estimate for a whole step; None if the model has an engine's own code.
        peak_flops: The FLOPs a second of a large matrix product on this machine and backend.
        share_of_peak: The part of that which the steps reach, also known as MFU.
    """

    _numeric = range(1, 6)
    _is_shown = False

    def __init__(
        self,
        name: str,
        layers: list[LayerProfile],
        seconds: dict[str, float],
        compilations: int,
        passes: float,
        peak_flops: float,
        steps: list[Step],
    ) -> None:
        self.layers, self.compilations, self.peak_flops = layers, compilations, peak_flops
        self.step_seconds, self._steps = sum(seconds.values()), steps
        self.shares = {part: time / self.step_seconds for part, time in seconds.items()}
        forward = self._forward_flops("")
        self.flops = None if forward is None else round(forward * passes)
        self.share_of_peak = self.flops and self.flops / self.step_seconds / peak_flops
        self._title = f'Profile of "{name}"'
        self._headers = ["Layer (type)", "Fwd ms", "Bwd ms", "FLOPs", "Weights", "Outputs"]
        self._rows = list(map(self._cells, layers))
        self._totals = [
            f"A step takes {_in_ms(self.step_seconds)} ms: {self.shares['data']:.0%} waiting for "
            f"data, {self.shares['compute']:.0%} computing, {self.shares['update']:.0%} updating.",
            f"Compilations: {compilations}",
        ]
        if self.share_of_peak is not None:
            peak = f"{_in_flops(peak_flops)}FLOP/s"
            self._totals.append(f"Share of this machine's peak of {peak}: {self.share_of_peak:.1%}")
        if layers:
            self._totals.append(f"Slowest layer: {self.slowest.path}")

    def _forward_flops(self, path: str) -> int | None:
        """Sum over the layers right inside one. A model that takes text has no count of its own."""
        inner = [row for row in self.layers if row.path.rpartition("/")[0] == path]
        counts = [
            self._forward_flops(row.path) if row.flops is None else row.flops for row in inner
        ]
        return sum(counts) if inner and None not in counts else None  # type: ignore[arg-type]

    @staticmethod
    def _cells(row: LayerProfile) -> list[str]:
        name = "  " * row.path.count("/") + row.path.rpartition("/")[2]
        return [
            f"{name} ({row.type})" + f" x{row.calls}" * (row.calls > 1),
            *map(_in_ms, (row.forward_seconds, row.backward_seconds)),
            _in_flops(row.flops),
            *map(in_bytes, (row.weight_bytes, row.activation_bytes)),
        ]

    @property
    def slowest(self) -> LayerProfile:
        """The layer that takes the most time, apart from the layers inside it."""
        return max(self.layers, key=lambda row: row.own_seconds)

    def as_dict(self) -> dict[str, Any]:
        """Give the attributes in JSON's types. `pandas.DataFrame` takes the "layers"."""
        names = "step_seconds shares compilations flops peak_flops share_of_peak".split()
        rows = list(map(dataclasses.asdict, self.layers))
        return {"layers": rows} | {name: getattr(self, name) for name in names}

    def save_trace(self, filepath: FilePath) -> None:
        """Write a JSON trace for Perfetto: the steps as they ran, and the layers' times."""
        events: list[dict[str, Any]] = []
        tracks = ["steps", "forward, each layer on its own", "backward, each layer on its own"]
        for at, name in enumerate(tracks, 1):
            events.append(
                {"ph": "M", "name": "thread_name", "pid": 1, "tid": at, "args": {"name": name}}
            )

        def add(track: int, name: str, start: float, stop: float) -> None:
            times = {"ts": round(start * 1e6), "dur": round(stop * 1e6) - round(start * 1e6)}
            events.append({"ph": "X", "name": name, "pid": 1, "tid": track, **times})

        origin = self._steps[0].asked
        for step in self._steps:
            add(1, "wait for data", step.asked - origin, step.began - origin)
            name = "compile and step" if step.compiles else "step"
            add(1, name, step.began - origin, step.ended - origin)

        def lay_out(track: int, path: str, now: float) -> float:
            for row in (x for x in self.layers if x.path.rpartition("/")[0] == path):
                own = (row.forward_seconds if track == 2 else row.backward_seconds) or 0.0
                start, now = now, max(now + own, lay_out(track, row.path, now))
                if now > start:
                    add(track, row.path, start, now)
            return now

        for track in (2, 3):
            lay_out(track, "", 0.0)
        events.sort(key=lambda event: (event.get("ts", -1), -event.get("dur", 0)))
        with replacing(filepath) as file:
            file.write(json.dumps({"traceEvents": events}).encode())

    def __repr__(self) -> str:
        self._print(text := io.StringIO(), 100, None)
        return text.getvalue()

    _repr_html_ = Report.as_html

    def _ipython_display_(self) -> None:
        """At the end of a cell, the call that made it may have shown it already."""
        if not vars(self).pop("_is_shown", False):
            self.show(None, None, None)
