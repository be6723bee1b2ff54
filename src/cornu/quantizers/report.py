"""What `Model.quantize` did."""

from __future__ import annotations


class QuantizationReport:
    """What `Model.quantize` returns: which layers it quantised, and why it skipped the others.

    Args:
        mode: The quantisation mode, such as "int8".

    Attributes:
        quantized: For each quantised layer, its path, the mode, and the name of its new policy.
        skipped: For each skipped layer, its path and one of this class's `SKIP_` reasons.

    Example:
        >>> model = cornu.Sequential([cornu.Input((8,)), cornu.layers.Dense(4)])
        >>> report = model.quantize("int8", verbose=False)
        >>> report.num_quantized, report.num_skipped
        (1, 0)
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
        """Record that the layer at `path` was quantised in `mode`, to the policy `scheme`."""
        self.quantized.append((path, mode, scheme))

    def add_skipped(self, path: str, reason: str) -> None:
        """Record that the layer at `path` was skipped for `reason`, a `SKIP_` value."""
        self.skipped.append((path, reason))

    @property
    def num_quantized(self) -> int:
        """The number of layers that were quantised."""
        return len(self.quantized)

    @property
    def num_skipped(self) -> int:
        """The number of layers that were skipped."""
        return len(self.skipped)

    def skipped_by_reason(self, reason: str) -> list[str]:
        """Return the paths of the layers that were skipped for `reason`, a `SKIP_` value."""
        return [path for path, why in self.skipped if why == reason]

    def summary_warning(self, max_examples: int = 5) -> str | None:
        """Return a sentence about the layers that do not support the mode, or None if all do.

        Args:
            max_examples: The most layers to name.
        """
        if not (paths := self.skipped_by_reason(self.SKIP_NO_SUPPORT)):
            return None
        return f"With no {self.mode} form, {_some(paths, max_examples)} stayed as before."

    def render(self) -> str:
        """Return the report as text, with one line per outcome."""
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
