"""TensorBoard's event files, written with its own protocol buffers and without TensorFlow."""

from __future__ import annotations

import io
import time
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from cornu.common.lazy import optional
from cornu.engines.base import Array

_BUCKETS = 30


def _module(name: str) -> Any:
    return optional(f"tensorboard.{name}", "tensorboard", "The TensorBoard callback")


class EventFile:
    """A new file of events in `folder`."""

    def __init__(self, folder: Path) -> None:
        self._event = _module("compat.proto.event_pb2").Event
        writer = _module("summary.writer.record_writer").RecordWriter
        folder.mkdir(parents=True, exist_ok=True)
        # TensorBoard reads a folder's files in the order of their names.
        seconds, rest = divmod(time.time_ns(), 10**9)
        path = folder / f"events.out.tfevents.{seconds}.{rest:09}.cornu"
        self._records = writer(path.open("xb"))
        self._write(file_version="brain.Event:2")

    def _write(self, **fields: Any) -> None:
        self._records.write(self._event(wall_time=time.time(), **fields).SerializeToString())
        self._records.flush()

    def _summary(self, tag: str, step: int, **content: Any) -> None:
        self._write(step=step, summary={"value": [{"tag": tag, **content}]})

    def scalars(self, values: Mapping[str, Any], step: int) -> None:
        """Write numbers; of an array, each under its own index."""
        for tag, value in values.items():
            array = np.asarray(value)
            for at, number in enumerate(array.ravel() if array.dtype.kind in "biuf" else ()):
                self._summary(
                    f"{tag}/{at}" if array.ndim else tag, step, simple_value=float(number)
                )

    def histogram(self, tag: str, array: Array, step: int) -> None:
        """Write how the finite values are spread."""
        values = array.astype("float64").ravel()
        if (values := values[np.isfinite(values)]).size:
            counts, edges = np.histogram(values, _BUCKETS)
            totals = {"num": values.size, "sum": values.sum(), "sum_squares": values @ values}
            buckets = {"bucket_limit": edges[1:].tolist(), "bucket": counts.tolist()}
            self._summary(
                tag, step, histo={"min": values.min(), "max": values.max(), **totals, **buckets}
            )

    def image(self, tag: str, array: Array, step: int) -> None:
        """Write values as shades of grey, with a column for each position on the last axis."""
        if not array.size:
            return
        values = np.nan_to_num(array.astype("float64")).reshape(
            -1, array.shape[-1] if array.ndim else 1
        )
        shades = np.round(255 * (values - values.min()) / (np.ptp(values) or 1)).astype("uint8")
        pillow = optional("PIL.Image", "tensorboard", "`write_images`")
        pillow.fromarray(shades).save(png := io.BytesIO(), "PNG")
        size = dict(zip(("height", "width"), shades.shape, strict=True))
        self._summary(
            tag, step, image={**size, "colorspace": 1, "encoded_image_string": png.getvalue()}
        )

    def graph(self, nodes: Iterable[tuple[str, str, list[str]]]) -> None:
        """Write a graph, from each node's name, kind and inputs."""
        listed = [{"name": name, "op": kind, "input": inputs} for name, kind, inputs in nodes]
        self._write(
            graph_def=_module("compat.proto.graph_pb2").GraphDef(node=listed).SerializeToString()
        )

    def close(self) -> None:
        """Close the file."""
        self._records.close()


def projector_config(entries: Iterable[Mapping[str, Any]]) -> bytes:
    """Give the text that tells TensorBoard's projector where embeddings are."""
    config = _module("plugins.projector.projector_config_pb2").ProjectorConfig(embeddings=entries)
    return str(config).encode()
