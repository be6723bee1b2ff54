"""Compares cornu with Keras wholesale: live objects, options, forms of ops, and small programs.

What is known to differ is listed here with its reason, and the manual has what matters to users.
"""

import collections
import functools
import re

import numpy as np
import pytest

import cornu
from tests.ops.contract import all_rows
from tests.parity import objects, op_forms, options, probes
from tests.sampling import sampled

pytestmark = [pytest.mark.filterwarnings("ignore"), pytest.mark.native_jax]

# They need an engine's own module or an optimizer's map, or are abstract. Each has its own tests.
UNMADE = r"Flax|Jax|TFSM|Torch|MaxNum|MultiOptimizer|OptimizerMap|optimizers.Optimizer$"
OWN = r"PositionEmbedding|RotaryEmbedding|GenerationCache"
CLASSES = [path for path in objects.classes(cornu) if not re.search(f"{UNMADE}|{OWN}", path)]
OTHER_ATTRIBUTES = {
    "the working state and the helpers of Keras' implementation": """
        accumulator append_header auto_contrast axis call_signature_parameters concat_score_weight
        csv_file dropout_mask_count einsum_axes epochs equalization feature_dim get_clipped_bbox
        get_elastic_transform_params get_shifted_bbox get_transformed_x_y height_lower height_upper
        implementation init_thresholds inner_loop input_idf_weights input_vocabulary interpolation
        jax_state_sync keys lookup_table mean num_repeats num_samples progbar random_brightness
        random_color_degeneration random_contrast random_hue random_posterization random_rotation
        random_saturation random_sharpness random_shear random_translation row_splits_dtype seen
        single_state solarization state_sync strong_hash summary target token_counts train_function
        transpose_last_axis value verbose vocabulary_dtype width_lower width_upper writer x_lower
        x_upper y_lower y_upper kernel_shape""",
    "the same setting in another form, such as a range for a number or a name for an enum": """
        attention_axes backend curve factor fft_length frame_step height_factor input input_mean
        input_spec input_variance jit_compile l1 losses mode noise_shape oov_method ragged_rank
        state_size summation_method thresholds vocabulary_size width_factor x_factor y_factor""",
    "lookups give int32 and floats, IoU counts in floats, and preprocessing casts by itself": """
        autocast compute_dtype dtype input_dtype variable_dtype""",
    "an initializer without a seed draws one for each call": "seed",
    "a layer has a path from its first call on": "path",
    "metrics keep their rounding errors, and layers share their random state": """
        metrics metrics_variables non_trainable_variables variables""",
    "older versions of Keras refuse the entry, so it is written only if it is set": """
        quantization_config activity_regularizer""",
    "a wrapped function's metric has that function's name": "name",
}
# Here cornu may have True where Keras has False.
MAY_DO_MORE = "built", "supports_jit", "supports_masking"
OTHER_RESULTS = {
    "Keras rounds or wraps what it computes from integers and booleans": r"\.0 (u?int\d+|bool) ",
    "half precision is computed in float32, and rounded once": r" float16 \| (dtype|values)",
    "results that are not unique, or NaN": r"^(argpartition|top_k|unique|nanargm..|quantile\.6)",
    "see the manual": r"^(affine_transform\.4|ctc_|histogram|size|rgb_to_gray|relu6|var\.5)",
    "NumPy's result, which Keras misses": r"^(arange\.0|(get_item|stop_gradient).* lists)",
    "a first part is shorter if the axis is": r"^split\.2 as is \| symbolic",
    "it works by accident, and is not documented": r"^categorical_crossentropy\.0 axis=",
}


@pytest.mark.parametrize(
    "path", [sampled(p, name=p, one_in=4) for p in (*CLASSES, *objects.OTHERS)]
)
def test_attributes_and_configs(keras, path):
    theirs, ours = objects.make(keras, path), objects.make(cornu, path)
    found = objects.differences(theirs, ours)
    if row := objects.row_of(path):
        row.model(keras, theirs), row.model(cornu, ours)
        found |= objects.differences(theirs, ours)
    known = " ".join(OTHER_ATTRIBUTES.values()).split()
    found = {k: pair for k, pair in found.items() if k.removeprefix("config.") not in known}
    assert not {k: pair for k, pair in found.items() if k not in MAY_DO_MORE or pair[0]}


def test_every_class_of_keras_exists(keras):
    assert all(isinstance(objects.find(cornu, path), type) for path in objects.classes(keras))


@pytest.mark.parametrize("path", [sampled(path, name=path, one_in=12) for path in CLASSES])
def test_every_documented_value_of_an_option(keras, path):
    def use(lib, option, value):
        made = objects.make(lib, path, **{option: value})
        return row.model(lib, made) if (row := objects.row_of(path)) else made

    for option, value in options.documented(objects.find(keras, path)):
        if not isinstance(probes.outcome(use, keras, option, value), Exception):
            use(cornu, option, value)


@functools.cache
def forms():
    found = collections.defaultdict(list)
    for case in op_forms.cases():
        found[case[0].name].append(case)
    return found


@pytest.mark.parametrize(
    "name",
    [sampled(name, name=name, one_in=40) for name in sorted({row.name for row in all_rows()})],
)
def test_forms_of_an_ops_arguments(keras, name):
    found = [
        f"{label} | {gap}"
        for row, label, args, kwargs in forms()[name]
        if (gap := op_forms.difference(keras, row, args, kwargs))
    ]
    assert not [line for line in found if not re.search("|".join(OTHER_RESULTS.values()), line)]


@pytest.mark.parametrize("name", [sampled(n, name=n, one_in=4) for n in probes.PROBES])
def test_programs(keras, name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    theirs = probes.outcome(probes.PROBES[name], keras)
    assert not isinstance(theirs, Exception) or re.match("is_taken|logs_of_two", name)
    cornu.set_backend("jax" if re.search("penalty|sparse", name) else "numpy")
    ours = probes.outcome(probes.PROBES[name], cornu)
    assert probes.agree(theirs, ours), (theirs, ours)


@pytest.mark.parametrize(
    ("make", "argument"),
    [
        (lambda **k: cornu.layers.Embedding(3, 2, **k), "input_length"),
        (lambda **k: cornu.layers.LSTM(2, **k), "implementation"),
        (cornu.optimizers.AdamW, "decay"),
        (cornu.callbacks.ReduceLROnPlateau, "epsilon"),
    ],
)
def test_an_obsolete_argument_gives_one_warning(make, argument):
    with pytest.warns(UserWarning, match=f"`{argument}` is obsolete") as seen:
        make(**{argument: 1})
    assert len(seen) == 1


def test_a_functional_model_warns_of_arguments_that_keras_drops():
    x = cornu.Input((2,))
    with pytest.warns(UserWarning, match="ignores normalize, pooling_mode"):
        model = cornu.Model(x, x * 2, pooling_mode="mean", normalize=True, trainable=False)
    assert not model.trainable


def test_a_function_takes_the_lists_of_a_layer():
    holder, symbols = cornu.Layer(), [cornu.KerasTensor((None,)), cornu.KerasTensor((None,))]
    holder.values, holder.shapes = [np.ones(1, "float32")] * 2, [(3,), (3,)]
    add = cornu.Function(symbols, symbols[0] + symbols[1])
    assert (add(holder.values).tolist(), add.compute_output_shape(holder.shapes)) == ([2], (3,))


def test_monitoring_a_log_under_its_former_name_is_refused():
    model, stop = (
        probes.two_outputs(cornu),
        cornu.callbacks.EarlyStopping("weighted_p_mae", mode="min"),
    )
    model.compile("sgd", "mse", metrics={"p": "mae"}, weighted_metrics={"p": "mae"})
    with pytest.raises(ValueError, match="which the logs call 'p_weighted_mae'"):
        model.fit(probes.X, [probes.Y] * 2, callbacks=[stop], verbose=0)


def test_a_penalty_in_a_traced_loop_is_refused_only_where_it_is_needed():
    cornu.set_backend("jax")
    dense = probes.ones(cornu, 3, activity_regularizer="l2")
    looped = cornu.layers.Lambda(lambda x: cornu.ops.fori_loop(0, 2, lambda _, x: dense(x), x))
    dense.build((None, 3))
    looped.inner = dense
    (model := cornu.Sequential([looped])).compile("sgd", "mse")
    assert model.predict(probes.X, verbose=0).shape == (10, 3)
    with pytest.raises(RuntimeError, match="adds a loss inside a traced"):
        model.evaluate(probes.X, probes.X, verbose=0)
