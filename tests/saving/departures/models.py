"""Models that versions of Keras compute differently, most of them random and for padded input."""

import functools
import json
import random

import numpy as np

# Padding at the end, at the start, in between, nowhere and everywhere. No two sizes are equal.
A = np.array([[3, 4, 2, 0, 0], [0, 0, 1, 2, 5], [1, 0, 2, 0, 3], [1, 2, 3, 4, 5]] * 2, "int32")[1:]
B = np.array([[3, 4, 0, 0, 1], [1, 0, 1, 0, 5], [1, 1, 0, 0, 3], [0, 0, 0, 0, 0]] * 2, "int32")[1:]
ALL = {"return_sequences": True}

IMAGES = np.random.RandomState(0).rand(2, 6, 8, 1).astype("float32")
SOUNDS = (np.random.RandomState(0).randn(2, 128) * [[1], [1e-4]]).astype("float32")
GRID = np.stack([A, B], 1)
# The input, the layer, and the keywords of its call.
OTHERS = {
    "augmentation": (IMAGES, lambda k: k.RandomRotation(0.3), {}),
    "dropout off": (IMAGES, lambda k: k.Dropout(0.5), {"training": False}),
    "crop": (IMAGES, lambda k: k.RandomCrop(3, 3), {}),
    "spectrogram": (SOUNDS, lambda k: k.MelSpectrogram(64, 32, num_mel_bins=4), {}),
    "counts": (GRID, lambda k: k.CategoryEncoding(6, "count"), {}),
    "lookup": (GRID, lambda k: k.IntegerLookup(vocabulary=[1, 2], output_mode="multi_hot"), {}),
    "bins": (GRID.astype("float32"), lambda k: k.Discretization([1.5], output_mode="count"), {}),
}


def alone(layer):
    return [layer], lambda a, b: layer(a)


def pair(layer):
    return [layer], lambda a, b: layer([a, b])


def then(step, last):
    return [*step[0], last], lambda a, b: last(step[1](a, b))


def attending(layer, **options):
    def call(a, b):
        y = layer(a, b, **options)
        return y[0] if options.get("return_attention_scores") else y

    return [layer], call


def residual(k):
    layer, add = k.MultiHeadAttention(2, 2), k.Add()
    return [layer, add], lambda a, b: add([a, layer(a, a, use_causal_mask=True)])


def keyed(layer):
    return [layer], lambda a, b: layer([a, a, b])


def started(k, layer, count):
    peak = k.GlobalMaxPooling1D()
    return [peak, layer], lambda a, b: layer(a, initial_state=[peak(b)] * count)


def nested(lib, step):
    inputs = lib.Input((5, 4))
    return alone(lib.Model(inputs, step[1](inputs, inputs)))


def steps(lib):
    """Each makes its layers, and a function of two sequences of shape (5, 4) that gives a third."""
    k = lib.layers
    merges = ("Add", "Average", "Maximum", "Minimum", "Multiply")
    return {name: lambda name=name: pair(getattr(k, name)()) for name in merges} | {
        "Concatenate": lambda: then(pair(k.Concatenate()), k.Dense(4)),
        "Dense": lambda: alone(k.Dense(4, "tanh")),
        "Conv1D": lambda: alone(k.Conv1D(4, 1)),
        "op": lambda: ([], lambda a, b: a * 0.5),
        "Identity": lambda: alone(k.Identity()),
        "Rescaling": lambda: alone(k.Rescaling(0.5)),
        "Normalization": lambda: alone(k.Normalization(mean=0.1, variance=2.0)),
        "RMSNormalization": lambda: alone(k.RMSNormalization()),
        "LSTM": lambda: alone(k.LSTM(4, **ALL)),
        "backwards": lambda: alone(k.GRU(4, go_backwards=True, **ALL)),
        "Bidirectional": lambda: alone(k.Bidirectional(k.SimpleRNN(2, **ALL))),
        "initial state": lambda: started(k, k.LSTM(4, **ALL), 2),
        "initial states": lambda: started(k, k.Bidirectional(k.GRU(4, **ALL), "sum"), 2),
        "TimeDistributed": lambda: alone(k.TimeDistributed(k.Dense(4))),
        "heads": lambda: attending(k.MultiHeadAttention(2, 2)),
        "heads with dropout": lambda: attending(k.MultiHeadAttention(2, 2, dropout=0.1)),
        "scores": lambda: attending(k.MultiHeadAttention(2, 2), return_attention_scores=True),
        "groups": lambda: attending(k.GroupQueryAttention(2, 2, 1)),
        "residual": lambda: residual(k),
        "Attention": lambda: pair(k.Attention()),
        "keys": lambda: keyed(k.AdditiveAttention()),
        "inner stack": lambda: alone(lib.Sequential([k.Dense(4), k.GRU(4, **ALL)])),
        "inner graph": lambda: nested(lib, residual(k)),
    }


def network(lib, story):
    """Give the layers and the function for a list of steps, each with the places of its inputs."""
    k, made = lib.layers, [(steps(lib)[name](), a, b) for name, a, b in story]
    tables = [k.Embedding(6, 4, mask_zero=True) for _ in range(2)]
    probe = k.GRU(2)  # its result shows which mask has arrived

    def call(inputs):
        found = [table(x) for table, x in zip(tables, inputs, strict=True)]
        for (_, step), a, b in made:
            found.append(step(found[a], found[b]))
        return [found[-1], *map(probe, found[-3:])]

    return [*tables, *(layer for step, *_ in made for layer in step[0]), probe], call


def graph(lib, story):
    inputs = [lib.Input((5,), dtype="int32") for _ in range(2)]
    return lib.Model(inputs, network(lib, story)[1](inputs))


def stack(lib, story):
    k, parts = lib.layers, [part for name, *_ in story for part in steps(lib)[name]()[0]]
    start = [lib.Input((5,), dtype="int32"), k.Embedding(6, 4, mask_zero=True)]
    return lib.Sequential([*start, *parts, k.GRU(2)])


def subclass_of(lib):
    class Hiding(lib.Model):
        """Its config says nothing of its layers."""

        def __init__(self, story, **kwargs):
            super().__init__(**kwargs)
            self.story = story
            self.parts, self.function = network(lib, json.loads(story))

        def call(self, inputs):
            return self.function(inputs)

        def get_config(self):
            return {"story": self.story}

    return Hiding


def around(lib, name):
    x, make, options = OTHERS[name]
    inputs = lib.Input(x.shape[1:], dtype=x.dtype.name)
    return lib.Model(inputs, make(lib.layers)(inputs, **options))


def cases(lib):
    """Yield a name and a maker: each step alone, and in random company."""
    names, chance = list(steps(lib)), random.Random(0)
    forms = {"graph": graph, "subclass": lambda lib, story: subclass_of(lib)(json.dumps(story))}
    for name in names:
        story = [(name, 0, 1)]
        longer = story + [(chance.choice(names), *chance.sample(range(n), 2)) for n in (3, 4)]
        for form, make in forms.items():
            yield f"{form} {name}", functools.partial(make, lib, story)
            yield f"{form} {name} and more", functools.partial(make, lib, longer)
    for name in ("LSTM", "backwards", "Bidirectional", "TimeDistributed", "inner stack"):
        yield f"stack {name}", functools.partial(stack, lib, [(name,)])
    for name in OTHERS:
        yield name, functools.partial(around, lib, name)


def inputs_for(name):
    if name in OTHERS:
        return OTHERS[name][0]
    return A if name.startswith("stack") else [A, B]
