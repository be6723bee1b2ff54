"""The rows of the layer contract, which `test_contract.py` checks against Keras.

To add a layer, add `rows(name, make(...).on(...), ...)` to a file in `rows/`. NumPy arrays among
the arguments of `on` are the layer's inputs, and their axes of size 5 or 7 are the ones left
unknown in symbolic checks. `lib` is either `cornu` or `keras`.
"""

import dataclasses
import functools
import importlib
import pkgutil

import numpy as np

from cornu import ops, tree
from tests.helpers import floats

OPEN_SIZES = (5, 7)
VECTORS, SEQUENCES, IMAGES = floats(5, 4), floats(5, 7, 4), floats(5, 7, 6, 4)
STEPS = np.arange(7) < np.array([7, 4, 1, 6, 3])[:, None]  # padded at the end
GAPS = floats(5, 7, seed=3) > -0.5

_ROWS = []


@dataclasses.dataclass(frozen=True)
class Masked:
    """An input that carries a mask."""

    values: np.ndarray
    mask: np.ndarray


@dataclasses.dataclass(frozen=True)
class FromLibrary:
    """A constructor argument that each library has to make for itself."""

    make: object


@dataclasses.dataclass(frozen=True, eq=False)
class Row:
    args: tuple
    kwargs: dict
    inputs: tuple = ((), {})
    name: str = ""
    id: str = ""
    fixed: bool = False  # the layer needs all sizes to be known

    def on(self, *args, **kwargs):
        return self.but(inputs=(args, kwargs))

    def but(self, **changes):
        return dataclasses.replace(self, **changes)

    def layer(self, lib, **options):
        args, kwargs = tree.map_structure(
            lambda x: x.make(lib, **options) if isinstance(x, FromLibrary) else x,
            (self.args, self.kwargs),
        )
        own = {} if self.name == "Pipeline" else options  # only its layers have a dtype
        return getattr(lib.layers, self.name)(*args, **kwargs, **own)

    @property
    def arrays(self):
        leaves = tree.flatten(self.inputs)
        groups = [(x.values, x.mask) if isinstance(x, Masked) else (x,) for x in leaves]
        return [x for group in groups for x in group if isinstance(x, np.ndarray)]

    def run(self, lib, layer, tensors=None):
        """Call `layer`, with `tensors` in place of the arrays, and list its outputs."""
        remaining = iter(tensors or map(lib.ops.convert_to_tensor, self.arrays))

        def fill(x):
            if isinstance(x, Masked):
                return custom_objects(lib)["Attach"]()([next(remaining), next(remaining)])
            return next(remaining) if isinstance(x, np.ndarray) else x

        args, kwargs = tree.map_structure(fill, self.inputs)
        return tree.flatten(layer(*args, **kwargs))

    def open_shape(self, x, size):
        return tuple(size(s) if s in OPEN_SIZES and not self.fixed else s for s in x.shape)

    def model(self, lib, layer, size=lambda open_size: None):
        inputs = [
            lib.Input(batch_shape=self.open_shape(x, size), dtype=x.dtype.name) for x in self.arrays
        ]
        return lib.Model(inputs, self.run(lib, layer, inputs))

    def ready(self, lib, layer=None):
        """Give a built layer, whose weights depend on nothing but their order and shapes."""
        layer = layer or self.layer(lib)
        if lib.__name__ == "keras":
            # Its recurrent layers are documented to pass masks on, but 3.16 has that switched off.
            passing = (lib.layers.RNN, lib.layers.Bidirectional, lib.layers.TimeDistributed)
            layer.supports_masking |= isinstance(layer, passing)
        self.model(lib, layer)
        layer.set_weights([_values(w, seed) for seed, w in enumerate(layer.weights)])
        return layer


def _values(weight, seed):
    is_spread = "variance" in weight.name or "stddev" in weight.name
    return floats(*weight.shape, low=0.2 if is_spread else -0.7, high=0.7, seed=seed)


def inner(name, *args, **kwargs):
    """Stand for a layer among another's arguments."""
    return FromLibrary(lambda lib, **options: getattr(lib.layers, name)(*args, **kwargs, **options))


def halved(x, factor=0.5):
    return x[..., :2] * factor


def halved_shape(shape):
    return (*shape[:-1], 2)


def same_mask(inputs, mask):
    return mask


def make(*args, **kwargs):
    return Row(args, kwargs)


def rows(name, *calls):
    start = sum(row.name == name for row in _ROWS)
    _ROWS.extend(row.but(name=name, id=f"{name}{at}") for at, row in enumerate(calls, start))


def weight_options(*roles, constraint="non_neg"):
    """Give an initializer, a regularizer and a constraint for each kind of weight."""
    choices = {"initializer": "he_normal", "regularizer": "l2", "constraint": constraint}
    return {f"{role}_{kind}": value for role in roles for kind, value in choices.items()}


@functools.cache
def all_rows():
    package = importlib.import_module("tests.layers.rows")
    for module in pkgutil.iter_modules(package.__path__):
        importlib.import_module(f"{package.__name__}.{module.name}")
    return _ROWS


@functools.cache
def custom_objects(lib):
    """Users' layers, written once for both libraries."""

    class Attach(lib.layers.Layer):
        def call(self, inputs):
            return lib.ops.add(inputs[0], 0)

        def compute_mask(self, inputs, previous_mask=None):
            return inputs[1]

    class Leaky(lib.layers.Layer):
        def __init__(self, units, **kwargs):
            super().__init__(**kwargs)
            self.state_size = units

        def build(self, input_shape):
            self.entry = self.add_weight(shape=(input_shape[-1], self.state_size), name="entry")
            self.leak = self.add_weight(shape=(self.state_size,), name="leak")

        def call(self, inputs, states):
            state = lib.ops.tanh(lib.ops.matmul(inputs, self.entry) + self.leak * states[0])
            return state * 2, [state]

    return {"Attach": Attach, "Leaky": Leaky} | {
        f.__name__: f for f in (halved, halved_shape, same_mask)
    }


def arrays(values):
    return [None if x is None else ops.convert_to_numpy(x) for x in values]
