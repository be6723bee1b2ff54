import inspect

import pytest

from cornu.common.state import local
from cornu.engines import registry
from cornu.engines.base import Engine
from cornu.ir import GraphEngine
from tests.helpers import ENGINES

# Annotations without a value, apart from the two that describe the engine.
PRIMITIVES = sorted(
    inspect.get_annotations(Engine).keys() - vars(Engine).keys() - {"name", "tensor_class"}
)


@pytest.mark.parametrize("name", [*ENGINES, "graph"])
def test_every_primitive_is_provided(name):
    engine = GraphEngine(local.engine) if name == "graph" else registry.load(name)
    assert {"add", "conv", "uniform"} <= set(PRIMITIVES)
    assert [p for p in PRIMITIVES if not callable(getattr(engine, p, None))] == []
