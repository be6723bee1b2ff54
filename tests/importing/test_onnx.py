"""`from_onnx` against ONNX's own node tests and onnxruntime, and on hostile files."""

import functools
import warnings

import numpy as np
import onnx
import onnx.parser
import onnxruntime
import pytest
from onnx import numpy_helper
from onnx.reference import ReferenceEvaluator

import cornu
from cornu import ops
from cornu.cli import main
from cornu.importing import rules
from cornu.importing.onnx_file import all_nodes
from tests.helpers import assert_close, floats, skip_where_jax_is_narrow
from tests.sampling import is_drawn

ORDINARY = {*range(1, 8), *range(9, 14)}
RANDOM = ("bernoulli", "training_dropout")
# It counts the overhang of `ceil_mode` as padding, which onnxruntime and torch do not.
DISPUTED = {"test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"}
IS_OLD = tuple(map(int, onnx.__version__.split(".")[:2])) < (1, 24)
if IS_OLD:  # later versions expect other results of these
    DISPUTED |= {f"test_resize_downsample_scales_{x}_align_corners" for x in ("linear", "cubic")}
    DISPUTED |= {"test_maxunpool_export_with_output_shape"}


@functools.cache
def node_cases():
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        cases = collect_testcases(None)
    return [
        case
        for case in cases
        if all(
            x.type.tensor_type.elem_type in ORDINARY
            for x in (*case.model.graph.input, *case.model.graph.output)
        )
        and all(node.domain in ("", "ai.onnx") for node in all_nodes(case.model.graph))
    ]


def _array(x):
    return numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else np.asarray(x)


def verdict(case):
    """A result is "close" if it is only a few roundings off, which some cases do not allow."""
    try:
        model = cornu.from_onnx(case.model)
    except NotImplementedError:
        return "refused"
    ((inputs, outputs),) = case.data_sets
    try:
        ys = cornu.tree.flatten(model(list(map(_array, inputs))))
    except Exception as error:
        return f"{case.name}: {error!r:.200}"
    pairs = list(zip(map(ops.convert_to_numpy, ys), map(_array, outputs), strict=True))
    if any((y.shape, y.dtype) != (wanted.shape, wanted.dtype) for y, wanted in pairs):
        return f"{case.name}: shape or dtype"
    if all(np.allclose(y, wanted, case.rtol, case.atol, True) for y, wanted in pairs):
        return "passed"
    if any(word in case.name for word in RANDOM) or case.name in DISPUTED:
        return "random or disputed"
    if "dynamicquantize" in case.name and ops.dtype(ys[0]) == "uint8":
        # It has a value halfway between two codes, and XLA divides by way of the reciprocal.
        is_tie = np.abs(pairs[0][0].astype(int) - pairs[0][1]).sum() == 1
        pairs = pairs[int(is_tie) :]
    for y, wanted in pairs:
        step = (
            np.finfo(y.dtype).eps * np.abs(wanted[np.isfinite(wanted)]).max(initial=1)
            if y.dtype.kind == "f"
            else 0
        )
        if not np.allclose(y, wanted, case.rtol, 4 * step, True):
            return f"{case.name}: values"
    return "close"


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    ("engine", "one_in"),
    [
        ("numpy", 1),
        ("torch", 8),
        pytest.param("torch", 1, marks=pytest.mark.slow),
        pytest.param("jax", 1, marks=pytest.mark.slow),
    ],
    indirect=["engine"],
)
def test_onnxs_node_tests(engine, one_in):
    skip_where_jax_is_narrow(engine)
    cornu.config.set_x64_mode("explicit_x64")
    found = [verdict(case) for case in node_cases() if is_drawn(case.name, one_in)]
    print({kind: found.count(kind) for kind in set(found)})
    assert set(found) - {"passed", "refused", "close", "random or disputed"} == set()
    assert one_in > 1 or found.count("passed") >= 0.9 * len(found) > (1300 if IS_OLD else 1700)


def parsed(text, opset=21, **initializers):
    model = onnx.parser.parse_model(
        f'<ir_version: 10, opset_import: ["": {opset}, "own": 1]> {text}'
    )
    model.graph.initializer.extend(
        numpy_helper.from_array(x, k.replace("_", ".")) for k, x in initializers.items()
    )
    return model


def by_runtime(model, *arrays):
    session = onnxruntime.InferenceSession(model.SerializeToString())
    return session.run(
        None, {x.name: array for x, array in zip(session.get_inputs(), arrays, strict=True)}
    )


def network():
    text = """net (float[N, 2, L] x) => (float[N, L, 20] y) {
        c = Conv <pads = [1, 1]> (x, "conv.weight")
        n = BatchNormalization (c, "bn.weight", "bn.bias", "bn.mean", "bn.var")
        t = Transpose <perm = [0, 2, 1]> (n)
        shape = Shape (t)
        rows = Slice (shape, zero, two)
        target = Concat <axis = 0> (rows, rest)
        r = Reshape (t, target)
        d = Dropout (r, ratio)
        m = MatMul (d, matrix)
        y = Add ("head.bias", m)
    }"""
    weights = {
        "conv_weight": floats(60, 2, 3),
        "matrix": floats(60, 20) / 8,
        "head_bias": floats(20),
    }
    weights |= {
        f"bn_{name}": floats(60, low=0.5, seed=at)
        for at, name in enumerate(("weight", "bias", "mean", "var"))
    }
    settings = {
        "zero": np.int64([0]),
        "two": np.int64([2]),
        "rest": np.int64([-1]),
        "ratio": np.array(0.1, "float32"),
    }
    return parsed(text, **weights, **settings)


@pytest.mark.filterwarnings("error:.*runs uncompiled")
def test_a_network_predicts_and_trains(engine, tmp_path):
    model = cornu.from_onnx(source := network())
    assert [type(x).__name__ for x in model.layers] == ["Conv1D", "BatchNormalization", "Dense"]
    assert [x.name for x in model.layers] == ["conv", "bn", "head"]
    assert {v.path for v in model.non_trainable_weights} == {"bn.mean", "bn.var"}
    for x in (floats(3, 2, 5), floats(2, 2, 7), floats(4, 2, 4)):
        assert_close(model.predict(x, verbose=0), by_runtime(source, x)[0], 1e-4)
    if engine != "openvino":
        model.compile("adam", "mse")
        losses = model.fit(x, np.zeros((4, 4, 20)), epochs=10, verbose=0).history["loss"]
        assert losses[-1] < losses[0]
        assert not np.allclose(
            model.get_layer("bn").moving_mean.numpy(), floats(60, low=0.5, seed=2)
        )
    model.save(tmp_path / "model.keras")
    assert_close(cornu.saving.load_model(tmp_path / "model.keras")(x), model(x))


GRAPHS = {
    "if": """g (float[N, 3] x) => (float[N, 3] y) {
        total = ReduceSum <keepdims = 0> (x)
        zero = Constant <value_float = 0.0> ()
        c = Greater (total, zero)
        y = If (c) <then_branch = a () => (float[N, 3] p) {p = Mul (x, w)},
                    else_branch = b () => (float[N, 3] q) {q = Neg (x)}>
    }""",
    "loop": """g (float[N, 3] x) => (float[N, 3] y) {
        go = Constant <value = bool {1}> ()
        y = Loop ("", go, x) <body = b (int64 i, bool c, float[N, 3] v)
                                       => (bool on, float[N, 3] u) {
            u = Add (v, w)
            top = ReduceMax <keepdims = 0> (u)
            limit = Constant <value_float = 9.0> ()
            on = Less (top, limit)
        }>
    }""",
    "function": """g (float[N, 3] x) => (float[N, 3] y) {y = own.Scaled <by = 3.0> (x, w)}
        <domain: "own", opset_import: ["": 21]>
        Scaled <by> (a, b) => (c) {
            k = Constant <value_float: float = @by> ()
            d = Mul (a, k)
            c = Add (d, b)
        }""",
    "one row": """g (float[1, 3] x) => (float[1, 3] y) {
        shape = Constant <value_ints = [1, -1]> ()
        flat = Reshape (x, shape)
        y = Softmax (flat)
    }""",
    "quantised": """g (float[N, 3] x) => (float[N, 3] y) {
        codes = Constant <value = int8[3, 3] {1, -2, 3, 4, 5, -6, 7, 8, 9}> ()
        kernel = DequantizeLinear (codes, w)
        y = MatMul (x, kernel)
    }""",
}


@pytest.mark.filterwarnings("error:.*runs uncompiled")
@pytest.mark.parametrize("name", GRAPHS)
@pytest.mark.one_in(3)
def test_graphs_compile(engine, name):
    model = cornu.from_onnx(source := parsed(GRAPHS[name], w=np.float32([1, 2, 3])))
    for x in (floats(4, 3) + 1, floats(4, 3) - 1):
        parts = np.split(x, 4) if name == "one row" else [x]
        wanted = np.concatenate([by_runtime(source, part)[0] for part in parts])
        assert_close(model.predict(x, verbose=0), wanted, 0.1 if name == "quantised" else 1e-5)


@pytest.mark.filterwarnings("error:.*runs uncompiled")
@pytest.mark.parametrize("axis", [-1, 2])
@pytest.mark.one_in(3)
def test_norms_and_attention_are_put_together(engine, axis):
    text = f"""g (float[N, 2, 4, 4] x) => (float[N, 2, 4, 4] y) {{
        mean = ReduceMean <axes = [{axis}]> (x)
        c = Sub (x, mean)
        squares = Pow (c, two)
        variance = ReduceMean <axes = [{axis}]> (squares)
        more = Add (variance, tiny)
        deviation = Sqrt (more)
        normal = Div (c, deviation)
        scaled = Mul (normal, "norm.weight")
        q = Add (scaled, "norm.bias")
        products = MatMul (q, x)
        scores = Div (products, two)
        biased = Add (scores, offsets)
        weights = Softmax <axis = {axis}> (biased)
        y = MatMul (weights, c)
    }}"""
    numbers = {"two": np.array(2, "float32"), "tiny": np.array(0.01, "float32")}
    source = parsed(
        text,
        13,
        norm_weight=floats(4),
        norm_bias=floats(4, seed=1),
        offsets=floats(4, 4),
        **numbers,
    )
    model, x = cornu.from_onnx(source), floats(3, 2, 4, 4)
    assert_close(model.predict(x, verbose=0), by_runtime(source, x)[0], 1e-4)
    assert (
        ("cornu::attention" in model.program)
        == ("cornu::layer_norm" in model.program)
        == (axis == -1)
    )


@pytest.mark.one_in(3)
@pytest.mark.skipif(IS_OLD, reason="its reference gives NaN wherever a key is hidden")
def test_the_attention_operator_is_fused(engine):
    text = """g (float[N, 2, 3, 4] x, bool[3, 3] seen) => (float[N, 2, 3, 4] y) {
        y = Attention <is_causal = 1> (x, x, x, seen)
    }"""
    source, xs = parsed(text, 23), [floats(2, 2, 3, 4), ~np.eye(3, dtype=bool)]
    model = cornu.from_onnx(source)
    assert "cornu::attention" in model.program
    (wanted,) = ReferenceEvaluator(source).run(None, {"x": xs[0], "seen": xs[1]})
    assert_close(model(xs), wanted, 1e-4)


def test_softmax_before_opset_13_joins_axes():
    source = parsed("g (float[N, 2, 3] x) => (float[N, 2, 3] y) {y = Softmax (x)}", 11)
    assert_close(cornu.from_onnx(source)(floats(2, 2, 3)), by_runtime(source, floats(2, 2, 3))[0])


def test_one_error_lists_what_has_no_rule_and_users_add_rules(monkeypatch, tmp_path):
    monkeypatch.setattr(rules, "_USERS", {})
    source = parsed(
        "g (float[N] x) => (float[N] y) {[first] a = own.Twice (x) "
        "[second] y = own.Plus <n = 2> (a)}"
    )
    with pytest.raises(NotImplementedError, match=r"own::Plus, in second\n  own::Twice, in first"):
        cornu.from_onnx(source)
    cornu.register_import_rule("own::Twice")(lambda x: x * 2)
    cornu.register_import_rule("own::Plus")(lambda x, n: x + n)
    (model := cornu.from_onnx(source)).save(tmp_path / "model.keras")
    assert_close(model(np.ones(2)), np.full(2, 4.0))
    rules._USERS.clear()
    with pytest.raises(Exception, match="own::Plus"):
        cornu.saving.load_model(tmp_path / "model.keras")


@pytest.mark.parametrize("where", ["beside", "above", "absolute", "link", "short", "missing"])
def test_external_data_stays_in_the_models_folder(where, tmp_path):
    (folder := tmp_path / "model").mkdir()
    onnx.save(network(), path := folder / "m.onnx", save_as_external_data=True, location="data")
    (outside := tmp_path / "data").write_bytes(data := (folder / "data").read_bytes())
    source = onnx.load(path, load_external_data=False)
    for entry in (
        e for x in source.graph.initializer for e in x.external_data if e.key == "location"
    ):
        entry.value = {"above": "../data", "absolute": str(outside)}.get(where, "data")
    path.write_bytes(source.SerializeToString())
    if where in ("link", "missing"):
        (folder / "data").unlink()
    if where == "link":
        (folder / "data").symlink_to(outside)
    if where == "short":
        (folder / "data").write_bytes(data[:-1])
    if where == "beside":
        assert_close(cornu.from_onnx(path)(x := floats(1, 2, 3)), by_runtime(network(), x)[0], 1e-4)
        return
    with pytest.raises(
        ValueError, match="ends before" if where == "short" else "inside the model's folder"
    ):
        cornu.from_onnx(path)


def test_damaged_and_swelling_files(tmp_path):
    for content in (b"", b"version https://git-lfs", network().SerializeToString()[:500]):
        (tmp_path / "m.onnx").write_bytes(content)
        with pytest.raises(ValueError, match="no ONNX model"):
            cornu.from_onnx(tmp_path / "m.onnx")
    (hollow := network()).graph.initializer[1].dims[0] = 2**34
    with pytest.raises(ValueError, match="limit"):
        cornu.from_onnx(hollow)
    head = '<domain: "own", opset_import: ["": 21, "own": 1]>'
    calls = "".join(
        f"{head} F{n} (a) => (c) {{b = own.F{n + 1} (a) c = own.F{n + 1} (b)}}" for n in range(40)
    )
    for functions in (calls, f"{head} F0 (a) => (b) {{b = own.F0 (a)}}"):
        with pytest.raises(ValueError, match="limit"):
            cornu.from_onnx(
                parsed(f"g (float[N] x) => (float[N] y) {{y = own.F0 (x)}} {functions}")
            )


def test_the_command(tmp_path, capsys):
    onnx.save(network(), path := str(tmp_path / "m.onnx"))
    target = str(tmp_path / "m.keras")
    assert main(["inspect", path]) == main(["convert", path, target]) == 0
    shown = capsys.readouterr().out
    assert "Inputs: x " in shown and "Conv (1)" in shown
    assert_close(
        cornu.saving.load_model(target)(x := floats(1, 2, 3)), by_runtime(network(), x)[0], 1e-4
    )
    assert main(["inspect", target]) == 0
    assert "Needs" not in capsys.readouterr().out


@pytest.mark.slow
def test_minilm(training_engine):
    from huggingface_hub import hf_hub_download

    model = cornu.from_onnx(path := hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
    assert [model.program.count(f"cornu::{op}") for op in ("attention", "layer_norm")] == [6, 13]
    source, rng = onnx.load(path), np.random.default_rng(0)
    for shape in ((2, 7), (3, 11)):
        xs = [rng.integers(999, 2999, shape), np.ones(shape, "int64"), np.zeros(shape, "int64")]
        xs[1][0, -2:] = 0
        assert_close(model.predict(xs, verbose=0), by_runtime(source, *xs)[0], 1e-3)
    # onnxruntime has no gradients, so one direction is held against its differences.
    bias, weights = model.get_layer("encoder.layer.0.intermediate.dense").bias, floats(3, 11, 384)
    _, grad = cornu.value_and_grad(lambda: ops.sum(ops.multiply(model(xs), weights)), bias)()
    stored, sums = next(x for x in source.graph.initializer if x.name == bias.path), []
    for step in (0.003, -0.003):
        stored.CopyFrom(numpy_helper.from_array(bias.numpy() + step * floats(1536), bias.path))
        sums.append(np.sum(by_runtime(source, *xs)[0] * weights, dtype=float))
    assert_close(ops.sum(ops.multiply(grad, floats(1536))), (sums[0] - sums[1]) / 0.006, 1e-2)
