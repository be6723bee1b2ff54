import pytest

from cornu.common.state import local
from cornu.engines import registry
from cornu.engines.base import PRIMITIVES
from cornu.ir import GraphEngine
from tests.helpers import ENGINES


@pytest.mark.parametrize("name", [*ENGINES, "graph"])
def test_every_primitive_is_provided(name):
    engine = GraphEngine(local.engine) if name == "graph" else registry.load(name)
    assert {"add", "conv", "uniform"} <= PRIMITIVES
    assert [p for p in PRIMITIVES if not callable(getattr(engine, p, None))] == []
