"""Each override against its composite. A new kernel needs an entry in `CASES`; no more."""

import numpy as np
import pytest
from scipy import special

import cornu
from cornu import ops, tree
from cornu.ops.kernels import COMPOSITES
from cornu.state import local
from tests.helpers import assert_close, floats, integers, weighted_sum

X, IMAGE = floats(2, 3, 4), floats(2, 5, 6, 4)
EDGES = np.float32([-100, -1, 0, 1, 100])
QUERY, KEY, VALUE = floats(2, 3, 2, 4), floats(2, 5, 2, 4), floats(2, 5, 2, 4, seed=1)
MASK = (floats(2, 1, 3, 5) > 0) & np.array([True, True, False])[:, None]  # one query sees no key

# Arguments by kernel. Arrays become tensors, and the float ones are differentiated.
CASES = {
    "linear": [(X, floats(4, 5), floats(5)), (X[0], floats(4, 5), None)],
    "conv_bias": [
        (IMAGE, floats(3, 2, 4, 3), (1, 1), "valid", (2, 1), floats(3)),
        (IMAGE, floats(2, 3, 2, 4), (2, 2), "same", (1, 1), None),
        (X, floats(2, 4, 3), (1,), "same", (1,), floats(3)),
    ],
    "relu": [(X,), (EDGES,), (integers(5, low=-3),)],
    "gelu": [(X, True), (X, False), (EDGES, True), (EDGES, False)],
    "softmax": [(X, 2), (X, 0), (EDGES, 0)],
    "log_softmax": [(X, 2), (X, 0), (EDGES, 0)],
    "sparse_crossentropy": [(integers(2, 3), X), (integers(3), X[0] * 100), (integers(), X[0, 0])],
    "layer_norm": [
        (X, (2,), floats(4), floats(4, seed=1), 1e-3),
        (X, (1, 2), floats(3, 4), None, 0.1),
        (X, (1,), None, floats(3), 1e-3),
    ],
    "attention": [(QUERY, KEY, VALUE, None, 0.5), (QUERY, KEY, VALUE, MASK, 0.3)],
}


def _is_float(x):
    return isinstance(x, np.ndarray) and x.dtype.kind == "f"


def _bound(kernel, args):
    """Make `kernel` a function of the float arrays in `args`."""

    def function(primals):
        fill = iter(primals)

        def tensor(x):
            x, is_array = next(fill) if _is_float(x) else x, isinstance(x, np.ndarray)
            return ops.convert_to_tensor(x) if is_array else x

        return kernel(*tree.map_structure(tensor, args))

    return function


def test_every_override_has_cases_that_it_takes(engine):
    assert local.engine.fused.keys() <= COMPOSITES.keys() & CASES.keys()
    for name, override in local.engine.fused.items():
        results = (_bound(override, a)(filter(_is_float, tree.flatten(a))) for a in CASES[name])
        assert any(result is not NotImplemented for result in results), name


@pytest.mark.parametrize(
    ("name", "args"),
    [pytest.param(n, args, id=f"{n}.{i}") for n in CASES for i, args in enumerate(CASES[n])],
)
def test_engines_agree_with_the_composite(engine, name, args, monkeypatch):
    primals = list(filter(_is_float, tree.flatten(args)))
    composite, override = _bound(COMPOSITES[name], args), local.engine.fused.get(name)
    with cornu.use_backend("numpy"):
        reference = composite(primals)
    fused = NotImplemented if override is None else _bound(override, args)(primals)
    if fused is NotImplemented:
        assert_close(composite(primals), reference)
        return
    assert_close(fused, reference)
    assert tree.map_structure(ops.dtype, fused) == tree.map_structure(lambda y: y.dtype, reference)
    if primals and local.engine.differentiates:
        slopes = ops.grad(lambda xs: weighted_sum(_bound(override, args)(xs)))(primals)
        monkeypatch.setattr(local.engine, "fused", {})  # composites call each other
        assert_close(composite(primals), reference)
        assert_close(slopes, ops.grad(lambda xs: weighted_sum(composite(xs)))(primals))


def test_composites_that_no_op_reaches():
    x, kernel, bias = CASES["linear"][0]
    assert_close(COMPOSITES["linear"](x, kernel, bias), x @ kernel + bias)
    scores = np.where(MASK, np.einsum("bqhd,bkhd->bhqk", QUERY, KEY) * 0.3, -1e9)
    expected = np.einsum("bhqk,bkhd->bqhd", special.softmax(scores, -1) * MASK, VALUE)
    assert_close(COMPOSITES["attention"](QUERY, KEY, VALUE, MASK, 0.3), expected)
