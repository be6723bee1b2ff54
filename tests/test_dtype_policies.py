import numpy as np
import pytest

import cornu
from cornu import layers, ops
from tests.helpers import floats


@pytest.mark.parametrize("name", ["float32", "bfloat16", "mixed_float16", "mixed_bfloat16"])
def test_dtypes_equal_keras(keras, name):
    ours, theirs = cornu.DTypePolicy(name), keras.DTypePolicy(name)
    for part in ("name", "compute_dtype", "variable_dtype"):
        assert getattr(ours, part) == getattr(theirs, part)
    assert cornu.dtype_policies.get(keras.dtype_policies.serialize(theirs)) == ours


def test_new_layers_take_the_global_policy(engine):
    cornu.dtype_policies.set_dtype_policy("mixed_float16")
    mixed, plain = layers.Dense(2), layers.Dense(2, dtype="float32")
    y = mixed(floats(2, 3))
    assert [ops.dtype(x) for x in (y, mixed.kernel, plain(y))] == ["float16", "float32", "float32"]


def test_a_map_gives_each_layer_the_policy_for_its_path(engine, keras, tmp_path):
    policies = cornu.dtype_policies.DTypePolicyMap("float32", {"net/(a|act)": "mixed_bfloat16"})
    stack = [
        layers.Dense(2, name="a", dtype=policies),
        layers.Dense(2, name="b", dtype=policies),
        layers.Activation("relu", name="act", dtype=policies),
    ]
    model = cornu.Sequential([cornu.Input((3,)), *stack], name="net")
    assert [x.input_dtype for x in stack] == ["bfloat16", "float32", "bfloat16"]
    model.save(tmp_path / "m.keras")
    loaded = cornu.saving.load_model(tmp_path / "m.keras")
    assert [x.compute_dtype for x in loaded.layers] == ["bfloat16", "float32", "bfloat16"]
    theirs = keras.dtype_policies.deserialize(cornu.dtype_policies.serialize(policies))
    assert cornu.dtype_policies.deserialize(keras.dtype_policies.serialize(theirs)) == policies
    policies["net/.*"] = "float16"
    with pytest.raises(ValueError, match="all match"):
        policies["net/a"]


def test_only_floats_are_converted(engine):
    given = [floats(2), np.arange(2, dtype="int32")]
    converted = [cornu.DTypePolicy().convert_input(x, True, "float16") for x in given]
    assert list(map(ops.dtype, converted)) == ["float16", "int32"]


@pytest.mark.filterwarnings("error:.*runs uncompiled")
@pytest.mark.parametrize("jit_compile", [False, True])
def test_loss_scaling_saves_gradients_that_float16_loses(training_engine, jit_compile):
    def change(**options):
        model = cornu.Sequential([cornu.Input((1,)), layers.Dense(1, None, False, "zeros")])
        model.compile(cornu.optimizers.SGD(1e7), "mse", 1e-9, jit_compile=jit_compile, **options)
        model.train_on_batch(np.ones((1, 1)), np.ones((1, 1)))
        return model.get_weights()[0].item()

    cornu.mixed_precision.set_global_policy("mixed_float16")
    assert change(auto_scale_loss=False) == 0
    assert change() == pytest.approx(0.02, rel=0.01)


def test_an_overflow_skips_steps_until_the_scale_fits(training_engine):
    cornu.mixed_precision.set_global_policy("mixed_float16")
    model, x = cornu.Sequential([layers.Dense(4, "relu"), layers.Dense(1)]), floats(64, 3)
    model.compile(cornu.optimizers.Adam(0.05), "mse")
    losses = model.fit(x, x.sum(1) * 10, 8, epochs=6, verbose=0).history["loss"]
    assert losses[-1] < losses[0] / 2
    assert (
        int(model.optimizer.iterations)
        == 48 - np.log2(2**15 / float(model.optimizer.dynamic_scale))
        < 48
    )


def test_a_step_that_forgets_to_scale_its_loss_is_told(training_engine):
    class Forgetful(cornu.Sequential):
        def train_step(self, data):
            _, grads = cornu.value_and_grad(lambda: ops.sum(self(data[0])), self.weights)()
            self.optimizer.apply(grads, self.weights)
            return {}

    model = Forgetful([cornu.Input((3,)), layers.Dense(1)], dtype="mixed_float16")
    model.compile("sgd")
    with pytest.raises(ValueError, match="scale_loss"):
        model.train_on_batch(floats(2, 3), floats(2, 1))


def test_a_map_reaches_layers_that_are_made_in_build():
    class Outer(cornu.Layer):
        def build(self, input_shape):
            self.inner = cornu.layers.Dense(2, name="inner", dtype=self.dtype_policy)

        def call(self, x):
            return self.inner(x)

    policies = cornu.dtype_policies.DTypePolicyMap(None, {"outer/inner": "int8_from_float16"})
    (layer := Outer(name="outer", dtype=policies))(cornu.ops.ones((1, 3)))
    assert (layer.compute_dtype, layer.inner.compute_dtype) == ("float32", "float16")
    assert layer.inner.kernel.dtype == "int8"
