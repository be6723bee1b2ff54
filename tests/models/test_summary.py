import pytest

import cornu
from cornu import Input, Model, Sequential, layers
from tests.helpers import floats


def summary(model, **options):
    printed = []
    model.summary(print_fn=printed.append, **options)
    return [" ".join(line.split()) for line in printed[0].splitlines()]


@pytest.fixture
def model():
    x = Input((3,), name="x")
    inner = Sequential([layers.BatchNormalization(name="norm")], name="inner")
    y = layers.Add(name="join")([x, inner(layers.Dense(3, name="[bold]a:smile:")(x))])
    return Model(x, y, name="[red]net")


def test_rows_and_totals_keep_names_as_text(model):
    lines = summary(model)
    assert lines[0] == 'Model: "[red]net"'
    assert lines[3:] == [
        "x (InputLayer) (None, 3) 0",
        "[bold]a:smile: (Dense) (None, 3) 12 x",
        "inner (Sequential) (None, 3) 12 [bold]a:smile:",
        "join (Add) (None, 3) 0 x, inner",
        "Total params: 24 (96 B)",
        "Trainable params: 18 (72 B)",
        "Non-trainable params: 6 (24 B)",
    ]


def test_options(model):
    options = {"line_length": 150, "positions": [0.4, 0.6, 0.7, 0.9, 1], "show_trainable": True}
    lines = summary(model, expand_nested=True, layer_range=["inner", "inn"], **options)
    assert [(line.split()[0], line.split()[-1]) for line in lines[3:-3]] == [
        ("inner", "yes"),
        ("norm", "yes"),
    ]


def test_a_subclass_shows_shapes_once_it_is_built():
    class Mine(cornu.Model):
        def __init__(self):
            super().__init__()
            self.head = layers.Dense(2, name="head")

        def call(self, x):
            return self.head(x)

    model = Mine()
    assert "head (Dense) ? unbuilt" in summary(model)
    model(floats(4, 3))
    assert "head (Dense) (4, 2) 8" in summary(model)
