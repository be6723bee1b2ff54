"""Models that every version of Keras can make, and cornu too. `lib` is the one or the other."""

import numpy as np


def floats(*shape, seed=0):
    return np.random.RandomState(seed).uniform(-1, 1, shape).astype("float32")


def convnet(lib):
    k = lib.layers
    stack = [k.Conv2D(3, 3, activation="relu"), k.BatchNormalization(), k.MaxPooling2D()]
    stack += [k.Flatten(), k.Dense(4, "tanh"), k.Dense(3, "softmax")]
    model = lib.Sequential([lib.Input((6, 6, 2)), *stack])
    model.compile(lib.optimizers.Adam(0.01), "sparse_categorical_crossentropy", metrics=["acc"])
    return model, floats(4, 6, 6, 2), np.array([0, 1, 2, 1])


def branches(lib):
    """Named inputs, two outputs, a shared layer, ops, and models inside, one of them frozen."""
    k = lib.layers
    inner = lib.Input((3,))
    normed = k.BatchNormalization()(k.Dense(3, "tanh")(inner))
    block = lib.Model(inner, k.Dense(3)(normed), name="block")
    frozen = lib.Sequential([k.Dense(3), k.BatchNormalization(), k.Dense(3)], name="frozen")
    a, b = lib.Input((3,), name="a"), lib.Input((3,), name="b")
    shared = k.Dense(3, "tanh", name="shared")
    x, y = block(shared(a)), frozen(block(shared(b)), training=False)
    joined = k.Concatenate()([x * 2.0 + y, (1.0 - x)[:, 1:]])
    model = lib.Model({"a": a, "b": b}, [k.Dense(1, name="one")(joined), k.Dense(2, name="two")(y)])
    frozen.trainable = False
    rate = lib.optimizers.schedules.ExponentialDecay(0.05, 2, 0.5)
    losses = ["mse", lib.losses.Huber()]
    model.compile(lib.optimizers.RMSprop(rate, momentum=0.5), losses, loss_weights=[1.0, 2.0])
    return model, {"a": floats(4, 3), "b": floats(4, 3, seed=1)}, [floats(4, 1), floats(4, 2)]


def text(lib):
    k = lib.layers
    tokens = lib.Input((5,), dtype="int32")
    masked = k.Bidirectional(k.LSTM(2))(k.Embedding(7, 4, mask_zero=True)(tokens))
    x = k.Embedding(7, 4)(tokens)
    x = k.LayerNormalization()(k.MultiHeadAttention(2, 3)(x, x, use_causal_mask=True))
    _, state = k.GRU(4, return_state=True)(x, initial_state=masked)
    model = lib.Model(tokens, k.Dense(1)(k.SimpleRNN(4)(x, initial_state=state)))
    loss = lib.losses.BinaryCrossentropy(from_logits=True)
    model.compile(lib.optimizers.SGD(0.1, 0.9), loss, metrics=[lib.metrics.AUC(from_logits=True)])
    x = np.array([[1, 2, 3, 4, 5], [6, 5, 0, 0, 0], [2, 2, 3, 0, 0]], "int32")
    return model, x, np.array([[0], [1], [1]], "float32")


def own_classes(lib):
    class Scale(lib.layers.Layer):
        def __init__(self, start, **kwargs):
            super().__init__(**kwargs)
            self.start, self.inner = start, lib.layers.Dense(3)

        def build(self, input_shape):
            start = lib.initializers.Constant(self.start)
            self.shift = self.add_weight(name="shift", shape=(3,), trainable=False)
            self.gain = self.add_weight(name="gain", shape=(3,), initializer=start)
            self.inner.build(input_shape)

        def call(self, x):
            return self.inner(x) * self.gain + self.shift

        def get_config(self):
            return {**super().get_config(), "start": self.start}

    class Net(lib.Model):
        def __init__(self, **kwargs):
            super().__init__(**kwargs)
            self.blocks = [Scale(2.0), lib.layers.Dense(3)]
            self.top = lib.layers.Dense(2)
            self.tracker = lib.metrics.Mean(name="seen")

        def call(self, x):
            return self.top(self.blocks[1](self.blocks[0](x)))

    return {"Scale": Scale, "Net": Net}


def custom(lib):
    model = lib.Sequential([lib.Input((4,)), own_classes(lib)["Scale"](1.5), lib.layers.Dense(2)])
    model.compile(lib.optimizers.AdamW(0.01, amsgrad=True), "mae")
    return model, floats(4, 4), floats(4, 2)


def subclassed(lib):
    model = own_classes(lib)["Net"]()
    model(floats(4, 4))
    model.compile(lib.optimizers.Nadam(0.01), "mse")
    return model, floats(4, 4), floats(4, 2)


def mixed(lib):
    k = lib.layers
    stack = [k.Dense(4, dtype="mixed_bfloat16"), k.Dense(2, dtype="float32")]
    return lib.Sequential([lib.Input((3,)), *stack]), floats(4, 3), None


def catalogue(lib):
    """Most kinds of layer, side by side, for what their configs hold."""
    k = lib.layers
    shapes = [(4,), (4, 4), (4, 4, 2), (4, 4, 4, 2), (2, 3, 3, 3, 2)]
    inputs = vector, *grids, _ = [lib.Input(shape) for shape in shapes]
    plain = "ELU LeakyReLU PReLU ReLU Softmax Identity Masking UnitNormalization Flatten"
    made = [getattr(k, name)() for name in plain.split()]
    made += [k.Activation("gelu"), k.LeakyReLU(0.1), k.ReLU(0.5, 0.1), k.RepeatVector(2)]
    made += [k.Dropout(0.1), k.GaussianNoise(0.1), k.GaussianDropout(0.1), k.Reshape((2, 2))]
    made += [k.ActivityRegularization(0.1), k.GroupNormalization(2), k.EinsumDense("ab,bc->ac", 2)]
    starts = "he_normal orthogonal truncated_normal random_uniform lecun_uniform"
    made += [k.Dense(4, kernel_initializer=name) for name in starts.split()]
    limits = {"kernel_constraint": "max_norm", "bias_constraint": "non_neg"}
    made += [k.Dense(2, activity_regularizer="l1", kernel_regularizer="l2", **limits)]
    outputs = [layer(vector) for layer in made]
    for rank, x in enumerate(grids, 1):
        kinds = {"Conv{}D": (2, 2), "Conv{}DTranspose": (2, 2), "SpatialDropout{}D": (0.1,)}
        kinds |= {"SeparableConv{}D": (2, 2), "DepthwiseConv{}D": (2,)} if rank < 3 else {}
        kinds |= {f"{n}{{}}D": (1,) for n in ("Cropping", "ZeroPadding", "UpSampling")}
        kinds |= {f"{n}Pooling{{}}D": (2,) for n in ("Max", "Average")}
        kinds |= {f"Global{n}Pooling{{}}D": () for n in ("Max", "Average")}
        outputs += [getattr(k, name.format(rank))(*args)(x) for name, args in kinds.items()]
        outputs += [
            getattr(k, f"ConvLSTM{rank}D")(2, 2, recurrent_activation="sigmoid")(inputs[rank + 1])
        ]
    x = grids[0]
    merges = "Add Subtract Multiply Average Maximum Minimum Attention AdditiveAttention"
    outputs += [getattr(k, name)()([x, x]) for name in merges.split()] + [k.Dot(1)([x, x])]
    made = [k.RNN([k.GRUCell(2), k.LSTMCell(2)]), k.RNN(k.SimpleRNNCell(2)), k.Permute((2, 1))]
    made += [k.GRU(2, reset_after=False), k.TimeDistributed(k.Dense(2))]
    made += [k.Bidirectional(k.GRU(2), "sum", backward_layer=k.LSTM(2, go_backwards=True))]
    made += [k.SpectralNormalization(k.Dense(2)), k.LayerNormalization([1, 2])]
    outputs += [layer(x) for layer in made]
    return lib.Model(inputs, outputs), [floats(2, *shape) for shape in shapes], None


MODELS = {f.__name__: f for f in (convnet, branches, text, custom, subclassed, mixed, catalogue)}
