import inspect

import numpy as np
import pytest

from cornu import ops
from cornu.engines import registry
from cornu.engines.base import Engine
from cornu.engines.graph import GraphEngine
from cornu.state import local
from tests.helpers import ENGINES, assert_close, floats, integers

# Annotations without a value, apart from the two that describe the engine.
PRIMITIVES = sorted(
    inspect.get_annotations(Engine).keys() - vars(Engine).keys() - {"name", "tensor_class"}
)
A, B = integers(6, low=-99, high=99), integers(6, high=9, seed=1)
# Primitives that no public op reaches directly: arguments and result.
UNREACHED = {
    "bitwise_and": ((A, B), A & B),
    "bitwise_xor": ((A, B), A ^ B),
    "right_shift": ((A, B), A >> B),
    "pad": (
        (floats(2, 3), [(1, 0), (2, 3)], 0.5),
        np.pad(floats(2, 3), [(1, 0), (2, 3)], constant_values=0.5),
    ),
}


@pytest.mark.parametrize("name", [*ENGINES, "graph"])
def test_every_primitive_is_provided(name):
    engine = GraphEngine(local.engine) if name == "graph" else registry.load(name)
    assert {"add", "conv", "uniform"} <= set(PRIMITIVES)
    assert [p for p in PRIMITIVES if not callable(getattr(engine, p, None))] == []


@pytest.mark.parametrize("name", UNREACHED)
def test_primitives_without_an_op(engine, name):
    args, expected = UNREACHED[name]
    tensors = [ops.convert_to_tensor(x) if isinstance(x, np.ndarray) else x for x in args]
    assert_close(getattr(local.engine, name)(*tensors), expected)
    graph = GraphEngine(local.engine)
    tracers = [graph.from_numpy(x) if isinstance(x, np.ndarray) else x for x in args]
    result = getattr(graph, name)(*tracers)
    assert (result.shape, result.dtype) == (expected.shape, expected.dtype.name)
