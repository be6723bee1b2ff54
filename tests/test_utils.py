"""Settings and small helpers."""

import copy
import logging

import pytest

import cornu
from cornu import config, layers, utils
from tests.helpers import floats


def compiled():
    (model := cornu.Sequential([cornu.Input((2,)), layers.Dense(2)])).compile("sgd", "mse")
    return model


def test_without_interactive_logging_nothing_is_printed(capsys, caplog):
    utils.disable_interactive_logging()
    with caplog.at_level(logging.INFO, "cornu"):
        (model := compiled()).fit(floats(4, 2), floats(4, 2), epochs=2)
        model.summary()
    assert not capsys.readouterr().out and not config.is_interactive_logging_enabled()
    assert all(part in caplog.text for part in ("Epoch 2/2", "loss: ", "Total params: 6"))


def test_limits_for_trying_a_script_out():
    config.set_max_epochs(2)
    config.set_max_steps_per_epoch(3)
    model, x = compiled(), floats(10, 2)
    with pytest.warns(UserWarning, match="limited to"):
        assert len(model.fit(x, x, 1, 9, 0).epoch) == 2
        assert len(model.predict(x, 1, 0)) == 3
    assert int(model.optimizer.iterations) == 6
    assert len(model.predict(x, 5, 0)) == 10


def test_config():
    (options := utils.Config(a=1)).b = 2
    options.freeze()
    for change in (
        lambda: options.update(c=1),
        lambda: options.pop("a"),
        lambda: setattr(options, "a", 0),
    ):
        with pytest.raises(ValueError, match="frozen"):
            change()
    (other := copy.deepcopy(options)).unfreeze()
    del other.a
    assert (options.as_dict(), dict(other), other.get("a", 5)) == ({"a": 1, "b": 2}, {"b": 2}, 5)


def test_only_stateless_metrics_are_averaged(capsys):
    bar = utils.Progbar(2, stateless_metrics=["a"])
    for value in (1.0, 3.0):
        bar.add(1, [("a", value), ("b", value)])
    assert "a: 2.0000 - b: 3.0000" in capsys.readouterr().out


def test_source_inputs():
    a, b = cornu.Input((2,)), cornu.Input((2,))
    assert list(map(id, utils.get_source_inputs(layers.Dense(2)(a) * b + a))) == [id(a), id(b)]


def test_a_librarys_own_objects():
    config = utils.legacy.serialize_keras_object(cornu.regularizers.L2(0.5))
    assert config == {"class_name": "L2", "config": {"l2": 0.5}}
    known = {"L2": cornu.regularizers.L2}
    assert utils.legacy.deserialize_keras_object(config, known).l2 == 0.5
    assert type(utils.deserialize_keras_object("L2", module_objects=known)) is known["L2"]
    with pytest.raises(ValueError, match="penalty 'L3'"):
        utils.legacy.deserialize_keras_object("L3", known, None, "penalty")


def test_a_graph_model_may_make_its_layers_before_it_calls_the_base_class():
    class Early(cornu.Model):
        def __init__(self):
            self.last, self.first = layers.Dense(1, name="last"), layers.Dense(2, name="first")
            super().__init__(x := cornu.Input((3,), name="x"), self.last(self.first(x)))

    assert [layer.name for layer in Early().layers] == ["x", "first", "last"]
