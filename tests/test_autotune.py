import random
import re

import numpy as np
import pytest

import cornu
from cornu import layers
from cornu.utils import autotune
from tests.helpers import assert_close, floats

X, Y = floats(12, 3), floats(12, 1)


def compiled(*first):
    cornu.utils.set_random_seed(0)
    hidden = [layers.Dense(4), layers.BatchNormalization(), layers.Dropout(0.5), layers.Dense(1)]
    model = cornu.Sequential([*first, *hidden])
    model.compile("adam", "mse", metrics=["mae"])
    return model


def ranked(table):
    return re.findall(r"^ (\w+) +[\d.]+ ms", table, re.M)


@pytest.mark.parametrize("epochs_before", [0, 1])
def test_training_goes_on_as_if_nothing_had_been_timed(capsys, epochs_before):
    import torch

    cornu.set_backend("torch")
    outcomes = []
    for is_timed in (False, True):
        model = compiled()
        if epochs_before:
            model.fit(X, Y, 4, verbose=0)
        if is_timed:
            winner = cornu.fastest_backend(model, X, Y, batch_size=4)
            assert model.built == model.optimizer.built == bool(epochs_before)
        model.fit(X, Y, 4, verbose=0)
        draws = [cornu.random.normal(()), torch.rand(()), random.random(), np.random.rand()]  # noqa: NPY002
        outcomes.append([*model.variables, *model.optimizer.variables, *draws])
    assert_close(*outcomes, tolerance=0)
    assert cornu.config.backend() == "torch"
    table = capsys.readouterr().out
    assert sorted(ranked(table)) == ["jax", "numpy", "tensorflow", "torch"]
    assert ranked(table)[0] == winner
    assert "Not on openvino: The openvino backend is for inference" in table


def test_the_least_time_for_a_later_step_wins(monkeypatch, capsys):
    seconds = {"jax": (0.1, 3), "torch": (0.2, 2), "tensorflow": (9, 1), "numpy": (0.3, 4)}
    seconds["openvino"] = (0.3, 5)
    monkeypatch.setattr(autotune, "_time_steps", lambda *args: seconds[cornu.config.backend()])
    assert cornu.fastest_backend(compiled(), X) == "tensorflow"
    table = capsys.readouterr().out
    assert "Predict step" in table
    assert ranked(table) == ["tensorflow", "torch", "jax", "numpy", "openvino"]


def test_a_native_layer_leaves_one_engine(capsys):
    import torch

    cornu.set_backend("torch")
    model = compiled(layers.TorchModuleWrapper(torch.nn.Linear(3, 3)))
    assert cornu.fastest_backend(model, X) == "torch"
    assert "Not on jax" in capsys.readouterr().out


def test_a_closure_cannot_reach_the_original():
    class Counting(cornu.Model):
        def __init__(self):
            super().__init__()
            self.calls = self.add_weight((), "zeros", trainable=False)
            self.count = lambda: self.calls.assign_add(1)

        def call(self, x):
            self.count()
            return x

    model = Counting()
    cornu.fastest_backend(model, X)
    assert float(model.calls) == 0


def test_what_fails_everywhere_is_raised():
    with pytest.raises(ValueError, match="Call `compile`"):
        cornu.fastest_backend(cornu.Sequential([layers.Dense(1)]), X, Y)
    with pytest.raises(ValueError, match=r"expects shape \(None, 5\)"):
        cornu.fastest_backend(compiled(cornu.Input((5,))), X)
