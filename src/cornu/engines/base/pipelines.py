"""Input pipelines, such as `tf.data`: running layers inside them, and making datasets for them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, ClassVar

from cornu.common.types import Sizes, Tensor
from cornu.engines.base.tensors import Array, Tensors


class Pipelines:
    """Support for the library's own datasets. All of it is optional."""

    name: ClassVar[str]
    can_call_host: ClassVar[bool] = False  # it implements `call_host`, for strings too

    def call_host(self, fn: Callable[..., Array], xs: Tensors, sizes: Sizes, dtype: str) -> Tensor:
        """Have the graph being traced call `fn` on `xs`, as NumPy arrays, whenever it runs.

        `sizes` and `dtype` describe the array that `fn` returns.
        """
        raise NotImplementedError(f"{self.name} cannot call Python from a graph.")

    def in_dataset(self) -> bool:
        """Tell whether a function of the library's input pipelines is being traced."""
        return False

    def as_dataset(self, elements: Any, specs: Any) -> Any:
        """Wrap a `data.dataset.Dataset`, whose elements are like `specs`, as a native dataset."""
        raise NotImplementedError(f"{self.name} has no datasets that stream.")

    def as_subset(self, samples: Any, rows: list[int]) -> Any:
        """Wrap the given rows of a sequence of samples as a native dataset with an index."""
        raise NotImplementedError(f"{self.name} has no datasets with an index.")
