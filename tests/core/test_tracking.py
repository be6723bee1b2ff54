"""Containers that hold themselves work as attributes, as they do on any Python object."""

import collections
import copy
import pickle

import pytest

import cornu
from cornu import layers
from tests.helpers import assert_close, floats


def in_a_list(model, layer):
    (ring := [layer]).append(ring)
    model.ring = ring


def in_a_list_afterwards(model, layer):
    model.ring = [layer]
    model.ring.append(model.ring)


def in_a_dict(model, layer):
    ring = {0: layer}
    ring[1] = ring
    model.ring = ring


def through_a_tuple(model, layer):
    (ring := [layer]).append((ring, {"again": ring}))
    model.ring = ring


def beside_a_deque(model, layer):
    (queue := collections.deque()).append(queue)
    model.ring = [layer, queue]


def in_a_complete_graph(model, layer):
    nodes = [[layer] for _ in range(30)]
    for node in nodes:
        node += nodes
    model.ring = nodes[0]


KNOTS = {
    knot.__name__: knot
    for knot in (
        *(in_a_list, in_a_list_afterwards, in_a_dict),
        *(through_a_tuple, beside_a_deque, in_a_complete_graph),
    )
}


class Knotted(cornu.Model):
    def __init__(self, knot, **kwargs):
        super().__init__(**kwargs)
        KNOTS[knot](self, layers.Dense(2))

    def call(self, x):
        return self.ring[0](x)


@pytest.mark.parametrize("knot", KNOTS)
def test_a_container_that_holds_itself(knot, tmp_path):
    model, x = Knotted(knot), floats(4, 3)
    model.compile("sgd", "mse")
    model.fit(x, floats(4, 2), verbose=0)
    model.save(tmp_path / "m.keras")
    loaded = cornu.saving.load_model(tmp_path / "m.keras", {"Knotted": Knotted})
    for other in (loaded, copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert_close(other(x), model(x), 0)
        other.ring[0] = added = cornu.Variable(0.0)
        assert any(weight is added for weight in other.weights)


def test_it_still_holds_itself():
    model = Knotted("in_a_list")
    assert model.ring[1] is model.ring
