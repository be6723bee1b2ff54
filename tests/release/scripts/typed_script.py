"""For type checkers, which are to flag the lines marked as wrong, and no others."""

from typing import assert_type

import numpy as np

import cornu
from cornu import layers


class Scale(cornu.Layer):
    def build(self, shape: tuple[int, ...]) -> None:
        self.factor = self.add_weight(shape[-1:], "ones")

    def call(self, inputs: object) -> object:
        return cornu.ops.multiply(inputs, self.factor)


class Network(cornu.Model):
    def call(self, x: object) -> object:
        return x

    def train_step(self, state: object, data: object) -> object:
        return {}, state


x = np.ones((4, 3))
inputs = cornu.Input((3,))
graph = cornu.Model(inputs, layers.Dense(1, activation="relu", name="head")(Scale()(inputs)))
stack = cornu.Sequential([cornu.Input((3,)), layers.Dense(1)])
stack.compile(cornu.optimizers.Adam(1e-3), "mse", metrics=[cornu.metrics.MeanAbsoluteError()])
model = assert_type(cornu.saving.load_model("model.keras"), cornu.Model)
assert_type(cornu.models.load_model("model.keras"), cornu.Model)
assert_type(model.fit(x, x, epochs=10), cornu.callbacks.History)
assert_type(model.weights[0], cornu.Variable)
assert_type(model.quantize("int8").num_quantized, int)

model.fit(x, x, epochs="ten")  # wrong
stack.fit(x, x, epoch=10)  # wrong
graph.fitt(x, x)  # wrong
layers.Dense("ten")  # wrong
layers.Dense(10, nmae="head")  # wrong
layers.Dens(10)  # wrong
cornu.layer.Dense(10)  # wrong
cornu.optimizers.Adam(beta_1="high")  # wrong
cornu.ops.sum(x, keepdims="yes")  # wrong
