"""Small programs that take Keras or cornu, and give something that has to be the same on both."""

import collections
import functools
import itertools

import numpy as np

from tests.helpers import floats

PROBES = {}
X, Y = floats(10, 3), floats(10, 1, seed=1)


def probe(fn=None, /, **cases):
    """Enter a function. With `cases`, it also takes one of those, and is entered for each."""
    if fn is None:
        return functools.partial(probe, **cases)
    if not cases:
        PROBES[fn.__name__] = fn
    for name, case in cases.items():
        PROBES[f"{fn.__name__} {name}"] = lambda lib, case=case: fn(lib, case)
    return fn


def outcome(fn, *args):
    """Give the result, or for a refusal its error."""
    try:
        return fn(*args)
    except Exception as error:
        return error


def agree(theirs, ours):
    """A refusal must be one that `except` with the built-in class of Keras' error catches."""
    if isinstance(theirs, Exception):
        return isinstance(ours, next(c for c in type(theirs).__mro__ if c.__module__ == "builtins"))
    if isinstance(theirs, dict) and isinstance(ours, dict):
        return theirs.keys() == ours.keys() and all(agree(x, ours[k]) for k, x in theirs.items())
    return theirs == ours


def rounded(x):
    return np.round(np.asarray(x.tolist() if hasattr(x, "tolist") else x, float), 3).tolist()


def ones(lib, units=1, **options):
    return lib.layers.Dense(units, kernel_initializer="ones", **options)


def small(lib, **options):
    model = lib.Sequential([lib.Input((3,)), ones(lib)])
    model.compile(lib.optimizers.SGD(0.01), "mse", metrics=["mae"], **options)
    return model


def two_outputs(lib, nest=list):
    x = lib.Input((3,))
    p, q = (ones(lib, name=name)(x) for name in "pq")
    return lib.Model(x, {"p": p, "q": q} if nest is dict else nest([p, q]))


def recorder(lib, seen):
    def hook(name):
        def record(self, *args, **kwargs):
            *number, logs = (*args, *kwargs.values()) or (None,)
            seen.append((name, *number, sorted(logs or ())))

        return record

    hooks = [n for n in dir(lib.callbacks.Callback) if n.startswith("on_") and n[3:8] != "batch"]
    return type("Recorder", (lib.callbacks.Callback,), {name: hook(name) for name in hooks})()


@probe(
    plain={},
    validated={"validation_data": (X, Y), "validation_batch_size": 6},
    split={"validation_split": 0.3, "validation_freq": 2},
    resumed={"initial_epoch": 1},
    steps={"steps_per_epoch": 2},
    validation_steps={"validation_data": (X, Y), "validation_steps": 2},
    at_once={"steps_per_execution": 2, "validation_data": (X, Y)},
    more_at_once={"steps_per_execution": 5},
)
def hooks(lib, options):
    options, seen = dict(options), []
    model = small(lib, steps_per_execution=options.pop("steps_per_execution", 1))
    watch = {"callbacks": [recorder(lib, seen)], "verbose": 0, "batch_size": 4}
    model.fit(X, Y, epochs=2, **watch, **options)
    params = watch["callbacks"][0].params
    model.evaluate(X, Y, **watch)
    model.predict(X, **watch)
    return seen, params


@probe(
    **{
        f"{kind} {steps}": (kind, steps)
        for kind in ("arrays", "PyDataset", "generator", "tf")
        for steps in (2, 3, 7)
    }
)
def batches_of_each_epoch(lib, case):
    (kind, steps), seen = case, []
    rows = np.arange(5, dtype="float32")[:, None]

    class Echo(lib.Model):
        def call(self, x):
            return x

    class Batches(lib.utils.PyDataset):
        def __len__(self):
            return 5

        def __getitem__(self, at):
            return rows[at : at + 1], rows[:1] * 0

    data = {"x": rows, "y": rows * 0, "batch_size": 1}
    if kind == "tf":
        import tensorflow as tf

        data = {"x": tf.data.Dataset.from_tensor_slices((rows, rows * 0)).batch(1)}
    elif kind != "arrays":
        endless = (Batches()[at % 5] for at in itertools.count())
        data = {"x": Batches() if kind == "PyDataset" else endless}
    model = Echo()
    model.w = model.add_weight(shape=())
    model.compile("sgd", "mae")
    note = lib.callbacks.LambdaCallback(
        on_epoch_begin=lambda *_: seen.append([]),
        on_train_batch_end=lambda at, logs: seen[-1].append(round(logs["loss"], 2)),
    )
    model.fit(**data, epochs=4, steps_per_epoch=steps, shuffle=False, verbose=0, callbacks=[note])
    return seen


def joint(target, guess):
    pairs = [(target[k], guess[k]) for k in (guess if isinstance(guess, dict) else (0, 1))]
    return sum((a - b) ** 2 for a, b in pairs)


@probe(
    weighted=(
        list,
        {"loss": ["mse", "mse"], "metrics": {"p": ["mae"]}, "weighted_metrics": {"p": ["mae"]}},
    ),
    only_weighted=(list, {"loss": ["mse", "mse"], "weighted_metrics": [["mae"], ["mse"]]}),
    repeated=(list, {"loss": ["mse", "mse"], "metrics": [["mae", "mae"], []]}),
    by_name=(dict, {"loss": {"p": "mse", "q": "mae"}, "loss_weights": {"p": 2, "q": 1}}),
    one_of_two=(dict, {"loss": {"p": "mse"}, "metrics": {"q": "mae"}}),
    one_for_dict=(dict, {"loss": "mse"}),
    one_for_list=(list, {"loss": "mse"}),
    joint_dict=(dict, {"loss": joint}),
    joint_list=(list, {"loss": joint}),
    joint_in_a_list=(dict, {"loss": [joint]}),
    joint_and_each=(dict, {"loss": [joint, {"p": "mae", "q": "mae"}]}),
    joint_and_each_weighted=(
        dict,
        {"loss": [joint, {"p": "mae", "q": "mae"}], "loss_weights": [2, {"p": 1, "q": 3}]},
    ),
    list_for_dict=(dict, {"loss": ["mse", "mae"]}),
    too_many=(list, {"loss": ["mse", "mae", "mse"]}),
    unknown_key=(dict, {"loss": {"p": "mse", "r": "mae"}}),
)
def logs_of_two_outputs(lib, case):
    model = two_outputs(lib, case[0])
    model.compile("sgd", **case[1])
    y = {"p": Y, "q": -Y} if case[0] is dict else [Y, -Y]
    logs = model.evaluate(X, y, verbose=0, return_dict=True)
    return {name: round(value, 3) for name, value in logs.items()}


@probe(
    part=lambda: {"pair": joint, "alone": "mae"},
    only_part=lambda: {"pair": joint},
)
def logs_of_nested_outputs(lib, loss):
    x = lib.Input((3,))
    model = lib.Model(x, {"pair": [ones(lib)(x), ones(lib)(x)], "alone": ones(lib)(x)})
    model.compile("sgd", loss())
    logs = model.evaluate(X, {"pair": [Y, -Y], "alone": Y}, verbose=0, return_dict=True)
    return {name: round(value, 3) for name, value in logs.items()}


@probe(
    both={"metrics": ["mae"], "weighted_metrics": ["mae", "accuracy"]},
    classes={"metrics": ["AUC", "MeanSquaredError", "mean_absolute_error", "MSE"]},
)
def logs_of_one_output(lib, options):
    (model := small(lib)).compile("sgd", "mse", **options)
    return sorted(model.evaluate(X * 0, Y * 0, verbose=0, return_dict=True))


@probe
def a_layer_that_needs_its_mask(lib):
    class Length(lib.layers.Layer):
        def call(self, x, mask=None):
            return lib.ops.sum(lib.ops.cast(mask, "float32"), 1)

    ids = lib.Input((None,), dtype="int32")
    x = lib.layers.Dense(2)(lib.layers.Embedding(5, 2, mask_zero=True)(ids))
    model = lib.Model(ids, Length()(x))
    return [y.shape for y in model.outputs], rounded(model(np.array([[3, 1, 0]])))


@probe
def masks_out_of_a_nested_model(lib):
    ids = lib.Input((4,), dtype="int32")
    inner = lib.Model(ids, lib.layers.Embedding(5, 2, mask_zero=True)(ids))
    stack = lib.Sequential([lib.layers.Embedding(5, 2, mask_zero=True), lib.layers.Dense(2)])
    outer = lib.Input((4,), dtype="int32")
    return [getattr(m(outer), "_keras_mask", None) is not None for m in (inner, stack)]


@probe
def a_penalty_in_a_loop(lib):
    class Decoder(lib.Model):
        def __init__(self):
            super().__init__()
            self.dense = ones(lib, 3, activity_regularizer="l2")

        def build(self, shape):
            self.dense.build(shape)

        def call(self, x):
            return lib.ops.while_loop(
                lambda i, x: i < 2, lambda i, x: (i + 1, self.dense(x)), (0, x)
            )[1]

    return rounded(Decoder().predict(X, verbose=0))


@probe(void=[0, 1, 255], negative=[0, 1, -1])
def iou(lib, labels):
    return rounded(lib.metrics.MeanIoU(2)(np.array(labels), np.array([0, 1, 0])))


@probe(ROC="ROC", roc="roc", pr="pr", gain="PRGAIN", lower="prgain")
def auc(lib, curve):
    y, p = np.array([0, 0, 1, 1, 0, 1]), np.array([0.1, 0.6, 0.4, 0.9, 0.3, 0.7])
    methods = "interpolation", "minoring", "majoring", "Interpolation"
    return [rounded(lib.metrics.AUC(20, curve, method)(y, p)) for method in methods]


@probe(
    array=lambda lib: np.full((3, 1), 2.0),
    tensor=lambda lib: lib.ops.ones((3, 1)),
)
def values_as_an_initializer(lib, make):
    layer = lib.layers.Dense(1, kernel_initializer=make(lib))
    own = lib.layers.Layer().add_weight(shape=(3, 1), initializer=make(lib))
    return rounded(layer(X)), rounded(own.numpy())


@probe
def clone_of_a_compiled_model(lib):
    found = []
    for model in (small(lib), two_outputs(lib)):
        model.compile("adam", ["mse"] * len(model.outputs))
        clone = lib.models.clone_model(model)
        optimizer = getattr(clone, "optimizer", None)
        found.append((clone.compiled, type(optimizer).__name__, optimizer is model.optimizer))
    return found


@probe(**{n: n for n in ("Dense", "Conv1D", "EinsumDense", "SeparableConv1D", "Conv1DTranspose")})
def activation_set_to_none(lib, name):
    args = ("abc,cd->abd", (2, 2)) if name == "EinsumDense" else (2,) if name == "Dense" else (2, 1)
    (layer := getattr(lib.layers, name)(*args, activation="softmax")).build((None, 2, 3))
    layer.set_weights([np.ones(w.shape) for w in layer.weights])
    layer.activation = None
    return rounded(layer(np.ones((1, 2, 3)))), layer.get_config()["activation"] in (None, "linear")


@probe(**{n: n for n in ("MultiHeadAttention", "GroupQueryAttention")})
def own_compute_attention(lib, name):
    seen = []

    class Own(getattr(lib.layers, name)):
        def _compute_attention(self, *args, **kwargs):
            seen.append((len(args), sorted(kwargs)))
            return super()._compute_attention(*args, **kwargs)

    layer, x = Own(*[2] * (2 if name.startswith("Multi") else 3)), floats(1, 3, 2)
    layer(x, x)
    layer.set_weights([floats(*w.shape) for w in layer.weights])
    return rounded(layer(x, x, use_causal_mask=True)), seen[-1]


@probe
def extra_hooks_of_lambda_callback(lib):
    seen = []
    hook = lib.callbacks.LambdaCallback(
        on_test_end=lambda logs: seen.append(sorted(logs)),
        on_batch_end=lambda at, logs: seen.append(at),
    )
    small(lib).fit(X, Y, validation_split=0.2, callbacks=[hook], verbose=0)
    return seen


@probe(loss="loss", accuracy="val_accuracy")
def monitor_op(lib, monitor):
    stop = lib.callbacks.EarlyStopping(monitor)
    (model := small(lib)).compile("sgd", "mse", metrics=["accuracy"])
    model.fit(X, Y, validation_split=0.2, callbacks=[stop], verbose=0)
    return bool(stop.monitor_op(1.0, 2.0)), stop.get_monitor_value({monitor: 3})


@probe
def quantized_hooks(lib):
    seen = []

    class Own(lib.layers.Layer):
        def build(self, shape):
            self.w = self.add_weight(shape=(), initializer="ones")

        def call(self, x):
            return x * self.w

        def quantized_build(self, input_shape, mode, config=None):
            seen.append(mode)
            self._is_quantized = True

        def quantized_call(self, x):
            return x * 2

        def quantize(self, mode, type_check=True, config=None):
            self.quantized_build(None, mode)
            self.dtype_policy = lib.dtype_policies.get(f"{mode}_from_float32")

    (layer := Own())(X)
    layer.quantize("int8")
    return rounded(layer(X)), seen, layer.quantization_mode


@probe
def inputs_quantizer(lib):
    (layer := ones(lib))(X)
    layer.quantize(config=lib.quantizers.Int8QuantizationConfig())
    return type(layer.inputs_quantizer).__name__, type(layer.quantization_config).__name__


@probe
def own_image_layer(lib):
    class Own(lib.layers.RandomFlip):
        def transform_images(self, images, transformation, training=True):
            return self.backend.numpy.add(
                self.backend.cast(images, "float32"), self.backend.shape(images)[0]
            )

    return rounded(Own()(np.zeros((2, 1, 1, 1))))


@probe(
    **{
        name: (name, args)
        for name, args in {
            "Flatten": (),
            "Reshape": ((3, 1),),
            "Identity": (),
            "Dense": (2,),
        }.items()
    },
    **{name: (name, None) for name in ("Add", "Multiply", "Maximum", "Concatenate")},
)
def sparse_symbols(lib, case):
    layer, inputs = getattr(lib.layers, case[0])(*case[1] or ()), [lib.Input((3,), sparse=True)] * 2
    return layer(inputs if case[1] is None else inputs[0]).sparse


@probe
def symbolic_jvp(lib):
    x = lib.Input((3,))
    return rounded(lib.Model(x, lib.ops.jvp(lambda a: a * a, (x,), (x + 1,))[1])(X))


@probe
def moments_near_the_limit_of_float16(lib):
    x = lib.ops.array([[65504, -65504, 65504], [6e4, 6e4, 6e4]], "float16")
    return rounded(lib.ops.moments(x, [1]))


Pair = collections.namedtuple("Pair", "a b")
NESTS = {
    "leaf": 1,
    "none": None,
    "list": [1, 2],
    "tuple": (1, 2),
    "pair": Pair(1, 2),
    "longer": [1, 2, 3],
    "dict": {"a": 1, "b": 2},
    "ordered": collections.OrderedDict(b=1, a=2),
    "default": collections.defaultdict(int, a=1, b=2),
    "by_index": {0: 1, 1: 2},
    "deque": collections.deque([1, 2]),
    "set": {1, 2},
    "deep": [[1], 2],
    "empty": [],
}


def nests(lib):
    layer = lib.layers.Layer()
    layer.a, layer.b, layer.c = [1, 2], {"a": 1, "b": 2}, {1, 2}
    layer.d = collections.OrderedDict(b=1, a=2)
    own = {"own list": layer.a, "own dict": layer.b, "own set": layer.c, "own ordered": layer.d}
    return NESTS | own


def shown(x):
    if isinstance(x, set):
        return type(x).__name__, set(x)
    return type(x).__name__, dict(x) if isinstance(x, dict) else list(x) if hasattr(
        x, "__iter__"
    ) else x


@probe(
    flatten=lambda tree, x: tree.flatten(x),
    is_nested=lambda tree, x: tree.is_nested(x),
    paths=lambda tree, x: list(tree.flatten_with_path(x)),
    map=lambda tree, x: shown(tree.map_structure(str, x)),
    pack=lambda tree, x: shown(tree.pack_sequence_as(x, tree.flatten(x))),
    traverse=lambda tree, x: shown(tree.traverse(lambda _: None, x)),
    tuples=lambda tree, x: shown(tree.lists_to_tuples(x)),
    shapes=lambda tree, x: shown(tree.map_shape_structure(str, x)),
)
def one_tree(lib, fn):
    return {
        name: outcome(lambda tree, x=x: fn(tree, x), lib.tree) for name, x in nests(lib).items()
    }


@probe(
    structure=lambda tree, a, b: tree.assert_same_structure(a, b),
    paths=lambda tree, a, b: tree.assert_same_paths(a, b),
    up_to=lambda tree, a, b: tree.flatten(tree.map_structure_up_to(a, lambda x: 1, b)),
)
def two_trees(lib, fn):
    # Keras refuses None as a leaf of the shallow structure, although it documents that.
    pairs = itertools.product([x for x in nests(lib).items() if x[1] is not None], repeat=2)
    return {
        (first, second): outcome(lambda tree, a=a, b=b: fn(tree, a, b), lib.tree)
        for (first, a), (second, b) in pairs
    }


def _two_inputs(lib, nest):
    a, b = lib.Input((3,), name="a"), lib.Input((3,), name="b")
    return lib.Model(nest(a, b), a - b)


@probe(
    noise_shape=lambda lib: lib.layers.Dropout(0.5, noise_shape=(5, 7))(lib.Input((3,))),
    noise_rank=lambda lib: lib.layers.Dropout(0.5, noise_shape=(1, 1, 1))(lib.Input((3,))),
    noise_negative=lambda lib: lib.layers.Dropout(0.5, noise_shape=(-1, 3)),
    noise_float=lambda lib: lib.layers.Dropout(0.5, noise_shape=(1.5, 3)),
    noise_number=lambda lib: lib.layers.Dropout(0.5, noise_shape=3),
    list_for_dict=lambda lib: _two_inputs(lib, lambda a, b: {"a": a, "b": b})([X, Y * X]),
    dict_for_list=lambda lib: _two_inputs(lib, lambda a, b: [a, b])({"a": X, "b": X}),
    nested_for_flat=lambda lib: _two_inputs(lib, lambda a, b: [a, b])([[X], X]),
    too_few=lambda lib: _two_inputs(lib, lambda a, b: [a, b])([X]),
    extra_key=lambda lib: _two_inputs(lib, lambda a, b: {"a": a, "b": b})({"a": X, "b": X, "c": X}),
    missing_key=lambda lib: _two_inputs(lib, lambda a, b: {"a": a, "b": b})({"a": X}),
    list_for_dense=lambda lib: lib.layers.Dense(1)([X, X]),
    list_for_built_dense=lambda lib: small(lib).layers[0]([X, X]),
    list_for_conv=lambda lib: lib.layers.Conv1D(1, 1)([lib.Input((3, 1))] * 2),
    list_for_dropout=lambda lib: lib.layers.Dropout(0.5)([lib.Input((3,))] * 2),
    tensor_for_add=lambda lib: lib.layers.Add()(lib.Input((3,))),
    number_for_dense=lambda lib: lib.layers.Dense(1)(3),
    zero_units=lambda lib: lib.layers.Dense(0),
    zero_cells=lambda lib: lib.layers.LSTM(0),
    rate=lambda lib: lib.layers.Dropout(1.5),
    padding=lambda lib: lib.layers.Conv2D(1, 1, padding="full"),
    upper_padding=lambda lib: lib.layers.Conv2D(1, 1, padding="SAME"),
    upper_pooling=lambda lib: lib.layers.MaxPooling2D(padding="SAME"),
    large_kernel=lambda lib: lib.layers.Conv1D(1, 5)(lib.Input((3, 1))),
    reshape=lambda lib: lib.layers.Reshape((2,))(lib.Input((3,))),
    permute=lambda lib: lib.layers.Permute((0, 1)),
    concatenate=lambda lib: lib.layers.Concatenate()([lib.Input((3, 1)), lib.Input((2, 1))]),
    rank_for_lstm=lambda lib: lib.layers.LSTM(1)(lib.Input((3,))),
    unknown_keyword=lambda lib: lib.layers.Dense(1, colour=1),
    unknown_optimizer_keyword=lambda lib: lib.optimizers.Adam(lr=0.1),
    unknown_activation=lambda lib: lib.layers.Dense(1, "relu7"),
    unknown_loss=lambda lib: lib.losses.get("mse7"),
    wrong_values=lambda lib: lib.layers.Dense(2, kernel_initializer=Y)(X),
    unknown_optimizer=lambda lib: small(lib).compile("sgd7", "mse"),
    slash=lambda lib: lib.layers.Dense(1, name="a/b"),
    uncompiled=lambda lib: lib.Sequential([ones(lib)]).fit(X, Y, verbose=0),
    uneven=lambda lib: small(lib).fit(X, Y[:3], verbose=0),
    wrong_width=lambda lib: small(lib).predict(Y, verbose=0),
    wrong_weights=lambda lib: small(lib).set_weights([X]),
    no_such_layer=lambda lib: small(lib).get_layer("x"),
    suffix=lambda lib: small(lib).save("model.xyz"),
    save_format=lambda lib: small(lib).save("model", save_format="tf"),
    no_file=lambda lib: lib.models.load_model("no_such_file.keras"),
    no_weights_file=lambda lib: small(lib).load_weights("no_such_file.weights.h5"),
    symbol_as_array=lambda lib: np.asarray(lib.Input((3,))),
    symbol_as_bool=lambda lib: bool(lib.Input((3,))),
    iterating_a_symbol=lambda lib: list(lib.Input((3,))),
    disconnected=lambda lib: lib.Model(lib.Input((3,)), lib.Input((3,)) * 2)(X),
    assign_shape=lambda lib: lib.Variable(X).assign(Y),
    lower_case_optimizer=lambda lib: lib.optimizers.get({"class_name": "adam", "config": {}}),
    lower_case_deserialize=lambda lib: lib.optimizers.deserialize(
        {"class_name": "rmsprop", "config": {}}
    ),
    input_dim=lambda lib: lib.Sequential([lib.layers.Dense(2, input_dim=3)]).weights[0],
    add_metric=lambda lib: lib.layers.Layer().add_metric(1),
    verbose=lambda lib: small(lib).predict(X, verbose=False),
    mode=lambda lib: lib.callbacks.EarlyStopping(mode="MAX"),
    compile_keyword=lambda lib: small(lib, sample_weight_mode=None),
)
def is_taken(lib, fn):
    fn(lib)
