import numpy as np

from tests.helpers import floats, integers
from tests.ops.contract import (
    EMPTY,
    HOLES,
    INTS,
    KERAS,
    MASK,
    OTHER_MASK,
    SCALAR,
    VECTOR,
    X,
    call,
    invalid,
    kinks,
    rows,
)

f32 = np.float32
MIXED = f32([np.nan, 1, -np.inf, 0, -0.0, np.inf, 1, -np.nan, -1])
IDS, PLACES = np.int32([2, 0, 2, -1, 4]), np.int32([[4, 1], [0, 2], [4, 1], [-2, -1]])
BY_VALUE = {"by_value": True, "smooth": False}

rows(
    "sort", np.sort, call(X), call(INTS, 0), call(MIXED), call(X, None), call(MASK, 1), call(EMPTY)
)
rows(
    "argsort",
    lambda x, axis=-1: np.argsort(x, axis, "stable"),
    call(X),
    call(INTS, 0),
    call(MIXED),
    call(MASK, None),
)
rows(
    "argpartition",
    np.argpartition,
    call(X, 2).but(settle=lambda ys: [np.sort(ys[0][..., :2]), ys[0][..., 2:]]),
    call(X, 1, axis=1),
    call(VECTOR, (1, 2), None).but(keras_lacks="several places"),
)


def top_k(x, k, sorted=True, is_stable=True):
    best = np.argsort(-np.nan_to_num(x.astype(float), nan=np.inf, posinf=1e300), -1, "stable")[
        ..., :k
    ]
    best = best if sorted else np.sort(best)
    return np.take_along_axis(x, best, -1), best


rows(
    "top_k",
    top_k,
    call(X, 2),
    call(INTS, 3),
    call(X, 4, is_stable=False),
    call(MIXED, 7).but(keras_lacks="an order for NaN"),
    call(X, 2, sorted=False).but(keras_lacks="a set order"),
)
rows("in_top_k", KERAS, call(integers(5), X[:, 0], 2), call(integers(5), INTS[:, 0], 1))
rows(
    "searchsorted",
    np.searchsorted,
    call(np.sort(VECTOR), X).but(smooth=False),
    call(np.sort(MIXED), MIXED),
    call(np.sort(MIXED), MIXED, "right"),
    call(np.int32([-2, 0, 0, 3]), INTS, side="right"),
)
rows(
    "digitize",
    np.digitize,
    call(INTS, np.int32([-2, 0, 3])),
    call(X, f32([-1, 0.5])).but(smooth=False),
)
rows(
    "isin",
    np.isin,
    call(INTS, np.int32([[3, 0], [0, -5]])),
    call(MIXED, f32([np.nan, 1, 0]), invert=True),
    call(np.int32([1, 2]), np.int32([2, 3]), assume_unique=True),
    call(INTS, INTS[0, 0, :0]),
)
rows(
    "nonzero",
    np.nonzero,
    *[call(x).but(keras_lacks="a working node", **BY_VALUE) for x in (INTS, MIXED, EMPTY)],
)


def unique(x, sorted=True, size=None, fill_value=0, axis=None, **extras):
    values, first, inverse, counts = np.unique(x, True, True, True, axis)
    order = np.arange(len(first)) if sorted else np.argsort(first)
    values, first, counts = values.take(order, axis or 0), first[order], counts[order]
    if size is not None:
        fills = ((values, fill_value), (first, first[0]), (counts, 0))
        values, first, counts = (np.append(y, np.full(size, v, y.dtype))[:size] for y, v in fills)
    found = {
        "return_index": first,
        "return_inverse": np.argsort(order)[inverse],
        "return_counts": counts,
    }
    return [values, *[y for name, y in found.items() if extras.get(name)]]


EXTRAS = {"return_index": True, "return_inverse": True, "return_counts": True}
rows(
    "unique",
    unique,
    call(INTS).but(**BY_VALUE),
    call(MIXED, return_counts=True).but(**BY_VALUE),
    call(INTS, sorted=False, **EXTRAS).but(keras_lacks="an unsorted order", **BY_VALUE),
    call(integers(2, 9, high=2), axis=-1, **EXTRAS).but(**BY_VALUE),
    call(EMPTY).but(**BY_VALUE),
    call(INTS, size=20, fill_value=-9, **EXTRAS),
    call(INTS, size=3, return_counts=True),
)


def segments(combine, start):
    def oracle(data, ids, num_segments=None, sorted=False):
        count = num_segments or ids.max() + 1
        first = (
            start
            if data.dtype.kind == "f" or np.isfinite(start)
            else np.iinfo("int32").min
            if start < 0
            else np.iinfo("int32").max
        )
        return np.stack([combine(data[ids == i], 0, initial=first) for i in range(count)])

    return oracle


for name, start in (("sum", 0), ("prod", 1), ("max", -np.inf), ("min", np.inf)):
    rows(
        f"segment_{name}",
        segments(getattr(np, name), start),
        call(X, np.int32([0, 0, 1, 2, 2]), 3, sorted=True),
        call(HOLES, IDS, 4),
        call(INTS, IDS).but(**BY_VALUE),
        call(X, integers(5, 3, high=2), num_segments=2).but(keras_lacks="ids with two axes"),
    )
rows(
    "bincount",
    np.bincount,
    call(integers(7)).but(**BY_VALUE),
    call(integers(7), floats(7), minlength=6).but(keras_lacks="symbolic weights", **BY_VALUE),
)
rows(
    "bincount",
    lambda x: np.stack([np.bincount(row, minlength=4) for row in x]),
    call(integers(5, 3)).but(keras_lacks="rows of different widths", **BY_VALUE),
)


def scatter_update(inputs, indices, updates, reduction=None):
    result = inputs.copy()
    combine = {
        None: lambda old, new: new,
        "add": np.add,
        "mul": np.multiply,
        "max": np.maximum,
        "min": np.minimum,
    }
    for at, new in zip(indices, updates, strict=True):
        if all(-n <= i < n for i, n in zip(at, inputs.shape, strict=False)):
            result[tuple(at)] = combine[reduction](result[tuple(at)], new)
    return result


rows(
    "scatter_update",
    scatter_update,
    *[call(X, PLACES, floats(4, 4), how) for how in (None, "add", "mul", "max", "min")],
    call(INTS, np.int32([[1, 2, 3], [0, 3, 0]]), np.int32([50, 60])),
    call(MASK, np.int32([[1]]), OTHER_MASK[:1]),
)
rows(
    "scatter",
    lambda indices, values, shape: scatter_update(
        np.zeros(shape, values.dtype), indices, values, "add"
    ),
    call(PLACES, floats(4, 2), (6, 3, 2)),
    call(PLACES, integers(4), (6, 3)),
)
rows(
    "slice",
    KERAS,
    call(X, (1, 0, 2), (2, 3, 1)),
    call(X, [0, 1, 0], [-1, -1, 2]),
    call(X, np.int32([1, 9, -3]), (2, 2, 2)),
)
rows(
    "slice_update",
    KERAS,
    call(X, (1, 0, 2), floats(2, 3, 1)),
    call(X, np.int32([0, 9, -3]), floats(2, 2, 2)),
    call(INTS, (0, 1, 0), integers(5, 1, 4)),
)
rows("unravel_index", np.unravel_index, call(integers(5, 3, high=24), (2, 3, 4)))
rows(
    "multi_hot",
    KERAS,
    call(integers(5, 3), 4),
    call(integers(3), num_classes=6, dtype="int32"),
    call(integers(5, 3), 4, axis=0),
)
rows(
    "multi_hot",
    lambda x, num_tokens: np.eye(num_tokens)[x].max(1),
    call(integers(5, 3), num_tokens=4),
)

invalid("top_k", ValueError, call(X, 5), call(X, -1), call(SCALAR, 1))
invalid("argpartition", ValueError, call(X, 4))
invalid("searchsorted", ValueError, call(X, VECTOR), call(VECTOR, X, "middle"))
invalid("segment_sum", ValueError, call(X, integers(4), 2))
invalid("bincount", ValueError, call(INTS), call(integers(3), VECTOR))
invalid("bincount", TypeError, call(VECTOR))
invalid(
    "scatter_update",
    ValueError,
    call(X, PLACES, floats(3, 4)),
    call(VECTOR, PLACES, VECTOR),
    call(X, PLACES, floats(4, 4), "mean"),
)
invalid("slice", ValueError, call(X, (0, 0), (1, 1)), call(X, (0, 0, 0), (1, 1, 9)))
invalid("slice_update", ValueError, call(VECTOR, (0,), floats(6)))
invalid("one_hot", ValueError, call(IDS, -1), call(IDS, 3, axis=2))

kinks("sort", [1, 1, 1], call(f32([1, 1, 0])))
kinks("top_k", [1, 0, 0], call(f32([1, 1, 0]), 1))
kinks("segment_max segment_min", [0.5, 0.5, 1], call(f32([1, 1, 2]), np.int32([0, 0, 1]), 2))
kinks("segment_prod", [2, 0, 0, 0], call(f32([0, 2, 0, 0]), np.int32([0, 0, 1, 1]), 2))
kinks("scatter_update", [0.5, 1], call(f32([1, 1]), np.int32([[0]]), f32([1]), "max"))
