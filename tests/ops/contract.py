"""The rows of the op contract, which `test_contract.py` checks.

To add an op, add `rows(name, oracle, call(...), ...)` to a file in `rows/`. The oracle takes the
same arguments as the op. NumPy arrays among the arguments are the op's tensors, and their axes of
size 5 or 7 are the ones left unknown in symbolic checks.
"""

import dataclasses
import importlib
import pkgutil

import numpy as np

from cornu import ops, tree
from cornu.common import dtypes
from tests.helpers import floats, integers

OPEN_SIZES = (5, 7)
KERAS = "the op of the same name in Keras"

X, Y = floats(5, 3, 4), floats(5, 3, 4, seed=1)
POSITIVE = floats(5, 3, 4, low=0.2)
VECTOR, SCALAR, EMPTY = floats(4), floats(), floats(0, 4)
INTS = integers(5, 3, 4, low=-6, high=7)
MASK, OTHER_MASK = X > 0, Y > 0
EXTREMES = np.array([-np.inf, -100, -1, 0, 1, 100, np.inf, np.nan], "float32")

COMPLEX = (X + 1j * Y).astype("complex64")
HOLES = np.where(Y > 1, np.nan, X).astype("float32")
HOLES[0, 0] = np.nan  # a whole row

_ROWS, _INVALID, _KINKS = [], [], []


def function(name, namespace=ops):
    return getattr(namespace, name, None) or getattr(namespace.image, name)


@dataclasses.dataclass(frozen=True)
class Row:
    args: tuple
    kwargs: dict
    name: str = ""
    oracle: object = None
    id: str = ""
    dtype: str | None = None  # of the result, if not the oracle's in 32 bits
    smooth: bool = True  # finite differences apply
    fixed: bool = False  # other arguments spell out the sizes, so none can be unknown
    vague: bool = False  # an unknown input size hides an output size that does not follow it
    stays_wide: bool = False  # it is documented to give float32 for half precision
    by_value: bool = False  # an output size follows the values, so only TensorFlow can trace it
    settle: object = None  # brings a list of outputs that are not unique into one form
    keras_lacks: str = ""  # why Keras cannot put this call into a model file

    def but(self, **changes):
        return dataclasses.replace(self, **changes)

    @property
    def arrays(self):
        return [x for x in tree.flatten((self.args, self.kwargs)) if isinstance(x, np.ndarray)]

    def filled(self, tensors):
        """Give the arguments, with `tensors` in place of the arrays."""
        remaining = iter(tensors)
        leaves = tree.flatten((self.args, self.kwargs))
        leaves = [next(remaining) if isinstance(x, np.ndarray) else x for x in leaves]
        return tree.pack_sequence_as((self.args, self.kwargs), leaves)

    def run(self, *tensors, namespace=ops):
        args, kwargs = self.filled(tensors)
        return function(self.name, namespace)(*args, **kwargs)

    def settled(self, outputs):
        return self.settle([ops.convert_to_numpy(y) for y in outputs]) if self.settle else outputs

    def open_shape(self, x, unknown=None):
        return tuple(unknown if s in OPEN_SIZES and not self.fixed else s for s in x.shape)

    def expected(self):
        """List the oracle's outputs, in the dtypes that the op should give."""
        if self.id not in _EXPECTED:
            with np.errstate(all="ignore"):
                if self.oracle is KERAS:
                    result = self.run(*self.arrays, namespace=importlib.import_module("keras").ops)
                else:
                    result = self.oracle(*self.args, **self.kwargs)
                outputs = [np.asarray(y) for y in tree.flatten(result)]
                names = [
                    self.dtype or dtypes.NARROW.get(y.dtype.name, y.dtype.name) for y in outputs
                ]
                pairs = zip(outputs, names, strict=True)
                _EXPECTED[self.id] = [y.astype(dtypes.to_numpy(name)) for y, name in pairs]
        return _EXPECTED[self.id]


_EXPECTED = {}


def call(*args, **kwargs):
    """Write down the arguments of one row."""
    return Row(args, kwargs)


def _numbered(table, names, oracle, calls):
    for name in names.split():
        for one in calls:
            number = sum(row.name == name for row in table)
            table.append(one.but(name=name, oracle=oracle, id=f"{name}.{number}"))


def rows(names, oracle, *calls):
    """Add a row for each call, to each of the ops named."""
    _numbered(_ROWS, names, oracle, calls)


def invalid(names, error, *calls):
    """Add calls that have to raise `error` on every engine."""
    _numbered(_INVALID, names, error, calls)


def kinks(names, gradients, *calls):
    """Add calls at kinks and extremes, with the gradient of the sum by the first argument.

    With None, the engines only have to agree on a finite one.
    """
    _numbered(_KINKS, names, gradients, calls)


def all_invalid():
    all_rows()
    return _INVALID


def all_kinks():
    all_rows()
    return _KINKS


def all_rows():
    package = importlib.import_module("tests.ops.rows")
    for module in pkgutil.iter_modules(package.__path__, f"{package.__name__}."):
        importlib.import_module(module.name)
    return _ROWS
