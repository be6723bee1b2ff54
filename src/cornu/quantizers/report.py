"""What `Model.quantize` did."""

from __future__ import annotations


class QuantizationReport:
    """The layers that were quantised in `mode`, and those that were not.

    Attributes:
        quantized: For each, its path, the mode and the name of its new dtype policy.
        skipped: For each, its path and one of the `SKIP_` reasons.
    """

    SKIP_NO_SUPPORT = "no quantize support"
    SKIP_FILTERED = "filtered out"
    SKIP_ALREADY_QUANTIZED = "already quantized"
    SKIP_OUTSIDE_STRUCTURE = "outside quantization structure"
    SKIP_UNUSED = "never called"

    def __init__(self, mode: str | None = None) -> None:
        self.mode = mode
        self.quantized: list[tuple[str, str, str]] = []
        self.skipped: list[tuple[str, str]] = []

    def add_quantized(self, path: str, mode: str, scheme: str) -> None:
        """Add to `quantized`."""
        self.quantized.append((path, mode, scheme))

    def add_skipped(self, path: str, reason: str) -> None:
        """Add to `skipped`."""
        self.skipped.append((path, reason))

    @property
    def num_quantized(self) -> int:
        """The length of `quantized`."""
        return len(self.quantized)

    @property
    def num_skipped(self) -> int:
        """The length of `skipped`."""
        return len(self.skipped)

    def skipped_by_reason(self, reason: str) -> list[str]:
        """List the paths that were skipped for one reason."""
        return [path for path, why in self.skipped if why == reason]

    def summary_warning(self, max_examples: int = 5) -> str | None:
        """Say which layers have no form in this mode; None if all have."""
        if not (paths := self.skipped_by_reason(self.SKIP_NO_SUPPORT)):
            return None
        return f"With no {self.mode} form, {_some(paths, max_examples)} stayed as before."

    def render(self) -> str:
        """Give it as text."""
        done = [path for path, _, _ in self.quantized]
        lines = [f"Quantised to {self.mode}: {_some(done, 5)}"]
        for reason in dict.fromkeys(why for _, why in self.skipped):
            lines.append(f"Skipped, {reason}: {_some(self.skipped_by_reason(reason), 5)}")
        return "\n".join(lines)

    def __repr__(self) -> str:
        return f"<QuantizationReport {self.mode}: {self.num_quantized}, {self.num_skipped} skipped>"


def _some(paths: list[str], most: int) -> str:
    named = ", ".join(paths[:most] + ["..."] * (len(paths) > most))
    return f"{len(paths)} layer{'s' * (len(paths) != 1)}{f' ({named})' if named else ''}"
