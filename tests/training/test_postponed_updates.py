"""A custom step on eager torch is whole or undone, and copies no weights for that."""

import numpy as np
import pytest
import torch

import cornu
from cornu import layers, ops
from cornu.common.state import local
from cornu.core import undo_log
from tests.helpers import assert_close, floats

X, Y = floats(8, 3), floats(8, 1)


class Own(cornu.Sequential):
    """The usual step for torch, and then `afterwards`."""

    def train_step(self, data):
        self.zero_grad()
        loss = self.compute_loss(y=data[1], y_pred=self(data[0], training=True))
        loss.backward()
        grads = [v.value.grad for v in self.trainable_weights]
        with torch.no_grad():
            self.optimizer.apply(grads, self.trainable_weights)
        self._loss_tracker.update_state(loss)
        return {"loss": loss, "seen": ops.sum(vars(self)["afterwards"](self, grads))}


def fail(model, grads):
    raise KeyError("after the update")


def on_numpy(model, grads):
    with cornu.use_backend("numpy"):
        return float(model(X).sum())


def second_update(model, grads):
    model.optimizer.apply(grads, model.trainable_weights)
    return 0.0


def in_a_gradient(model, grads):
    return cornu.value_and_grad(lambda: ops.sum(model(X)), model.trainable_weights)()[1][0]


QUIET = {"nothing": lambda model, grads: 0.0, "zero_grad": lambda m, _: m.zero_grad() or 0.0}
USES = {
    "call": lambda model, grads: model(X),
    "numpy": lambda model, grads: model.weights[0].numpy(),
    "parameter": lambda model, grads: model.weights[0].value * 1,
    "old view": lambda model, grads: vars(model)["view"] * 1,
    "slot": lambda model, grads: model.optimizer.variables[2] * 1,
    "assign": lambda model, grads: model.weights[0].assign(np.ones((3, 4))),
    "learning rate": lambda model, grads: model.optimizer.learning_rate.assign(0.5),
    "option": lambda model, grads: setattr(model.optimizer, "beta_1", 0.5) or 0.0,
    "gradient": lambda model, grads: grads[0].zero_(),
    "compiled": lambda model, grads: cornu.jit(model)(X),
    "other engine": on_numpy,
    "second update": second_update,
    "in a gradient": in_a_gradient,
}


def build(afterwards, optimizer="adam"):
    cornu.set_backend("torch")
    cornu.utils.set_random_seed(0)
    model = Own([cornu.Input((3,)), layers.Dense(4), layers.BatchNormalization(), layers.Dense(1)])
    model.compile(optimizer, "mse")
    model.optimizer.build(model.trainable_weights)
    vars(model).update(afterwards=afterwards, view=model.weights[0].value.detach()[1:])
    return model


def state(model):
    return [v.numpy() for v in (*model.variables, *model.optimizer.variables)]


@pytest.mark.parametrize("optimizer", ["adam", "rmsprop"])
@pytest.mark.parametrize("name", QUIET | USES)
def test_it_equals_an_update_at_once(name, optimizer, monkeypatch):
    if (name, optimizer) == ("option", "rmsprop"):
        optimizer = "adamw"
    outcomes, copy, shapes = [], cornu.engines.registry.load("torch").copy, []
    for fewest_bytes in (1 << 30, 0):
        monkeypatch.setattr(undo_log, "_FEWEST_BYTES", fewest_bytes)
        model = build((QUIET | USES)[name], optimizer)
        shapes.clear()
        monkeypatch.setattr(local.engine, "copy", lambda x: shapes.append(x.shape) or copy(x))
        outcomes.append((model.fit(X, Y, 4, verbose=0, shuffle=False).history, state(model)))
    assert_close(*outcomes, 0)
    assert ((3, 4) in shapes) == (name in USES)


@pytest.mark.parametrize("first", ["nothing", "call", "second update"])
def test_a_failure_after_the_update_undoes_the_step(first, monkeypatch):
    monkeypatch.setattr(undo_log, "_FEWEST_BYTES", 0)
    model = build(lambda *args: ((QUIET | USES)[first](*args), fail(*args)))
    before = state(model)
    with pytest.raises(KeyError):
        model.fit(X, Y, verbose=0)
    assert_close(state(model), before, 0)
    assert not torch._C._len_torch_function_stack()
