"""Exported models, compiled with OpenVINO's default fusing. What it would narrow is refused."""

import numpy as np
import pytest

import cornu
from cornu import layers, ops
from tests.export.runtimes import Calling, run_openvino
from tests.helpers import assert_close, floats, integers
from tests.sampling import sampled


@pytest.mark.parametrize("length", [5, None])
@pytest.mark.parametrize("causal", [False, True])
def test_masked_attention(tmp_path, length, causal):
    tokens = cornu.Input((length,), dtype="int32")
    x = layers.Embedding(4, 8, "glorot_normal", mask_zero=True)(tokens)
    y = layers.Attention(use_scale=True)([x, x], use_causal_mask=causal)
    model = cornu.Model([tokens], [y, layers.MultiHeadAttention(2, 4)(x, x)])
    given = [integers(3, 5)]
    assert_close(run_openvino(model, tmp_path, given, [tokens]), model(given))


def random_graph(seed):
    """Give a function that mixes floats, masks and large integers, and its arguments."""
    rng = np.random.default_rng(seed)
    full = 2, int(rng.choice([1, 5, 17])), int(rng.choice([1, 4, 19]))
    shapes = [[n if rng.random() < 0.7 else 1 for n in full] for _ in range(3)]
    arrays = [floats(*full, seed=seed), floats(*shapes[0]), floats(*shapes[1], seed=1) > 0]
    arrays.append(integers(*shapes[2], low=-(2**27), high=2**27))
    arrays[0].flat[0] = np.nan if seed % 3 == 0 else 1

    def fn(x, y, mask, whole):
        rng, fs, ms, ns = np.random.default_rng(seed), [x, y], [mask], [whole]

        def pick(xs):
            return xs[-min(rng.geometric(0.5), len(xs))]

        def attend(is_masked):
            q, k = (ops.tanh(pick(fs) + x) for _ in "qk")
            scores = ops.matmul(q, ops.swapaxes(k, 1, 2))
            kept = ops.swapaxes(ops.any(pick(ms), -1, keepdims=True), 1, 2)
            weights = ops.softmax(ops.where(kept, scores, -1e9) if is_masked else scores)
            return ops.matmul(ops.where(kept, weights, 0) if is_masked else weights, k)

        steps = [
            lambda: fs.append(pick(fs) * 0.5 + pick(fs)),
            lambda: fs.append(getattr(ops, rng.choice(["relu", "gelu", "sigmoid"]))(pick(fs))),
            lambda: fs.append(ops.where(pick(ms), pick(fs), 0)),
            lambda: fs.append(ops.cast(pick(ns) % 7, "float32")),
            lambda: fs.append(ops.max(pick(fs), -1, keepdims=True)),
            lambda: fs.append(attend(True)),
            lambda: fs.append(attend(False)),
            lambda: ms.append(pick(fs) > 0.123),
            lambda: ms.append(ops.logical_xor(pick(ms), pick(ns) < pick(ns) + 1)),
            lambda: ns.append(ops.where(pick(ms), pick(ns), pick(ns) // 3)),
        ]
        for at in rng.integers(len(steps), size=10):
            steps[at]()
        return [fs[-1] + x * y, ops.logical_or(ms[-1], mask), ns[-1] + whole]

    return fn, arrays


@pytest.mark.parametrize("seed", [sampled(n, name=str(n), one_in=15) for n in range(150)])
def test_random_graphs(tmp_path, seed):
    fn, arrays = random_graph(seed)
    specs = [cornu.KerasTensor((None, *x.shape[1:]), x.dtype) for x in arrays]
    is_open = seed % 2 and all(len(x) == 2 for x in arrays)
    found = run_openvino(Calling(fn), tmp_path, arrays, specs if is_open else None)
    assert_close(found, fn(*arrays), 1e-3)


NEEDING_64_BITS = {
    "a result": ("int32", lambda x: ops.cast(x, "int64") * 2**20),
    "a comparison": ("int32", lambda x: ops.square(ops.cast(x, "int64")) > 5),
    "a constant": ("int32", lambda x: ops.cast(x, "int64") < ops.array(2**40, "int64")),
    "a square": ("int64", lambda x: x[:2] * x[:2]),
    "an input": ("int64", lambda x: ops.cast(x, "float32")),
    "a loop": ("int32", lambda x: ops.fori_loop(0, 3, lambda _, y: y + y, ops.cast(x, "int64"))),
    "unsigned": ("int32", lambda x: ops.cast(-x, "uint32") > 5),
    "floats": ("int32", lambda x: ops.cast(ops.cast(x, "float64") + 0.5 - x, "float32")),
}


@pytest.mark.parametrize("case", NEEDING_64_BITS)
@pytest.mark.filterwarnings("ignore:.*runs uncompiled")
def test_what_needs_64_bits_is_refused_or_left_to_numpy(tmp_path, case):
    dtype, fn = NEEDING_64_BITS[case]
    x = np.array([2**30, 2**16, 1 if dtype == "int32" else 2**40], dtype)
    with pytest.raises(ValueError, match=r"OpenVINO.*32"):
        run_openvino(Calling(fn), tmp_path, [x])
    assert not list(tmp_path.iterdir())
    wanted = fn(x)
    cornu.set_backend("openvino")
    with pytest.warns(UserWarning, match=r"runs uncompiled.*OpenVINO.*32"):
        assert_close(cornu.jit(fn)(x), wanted)
    if dtype == "int64":  # also when the input itself would fit
        assert_close(cornu.jit(fn)(x[:2]), wanted[:2])


@pytest.mark.filterwarnings("error:.*runs uncompiled")
def test_64_bits_that_are_not_needed_do_no_harm(tmp_path):
    tokens = cornu.Input((5,), dtype="int64")
    x = layers.GlobalAveragePooling1D()(layers.Embedding(4, 3, mask_zero=True)(tokens))
    model = cornu.Model([tokens], [x, ops.cast(ops.argmax(x, -1), "int64")])
    wanted = model(given := [integers(2, 5).astype("int64")])
    assert_close(run_openvino(model, tmp_path, given), wanted)
    cornu.set_backend("openvino")
    assert_close(model.predict_on_batch(given), wanted)


def test_uint32_keeps_its_bits_in_sums_and_casts(tmp_path):
    def fn(x, pixels):
        return [x + x, ops.cast(x, "float32"), ops.cast(x, "bool"), ops.mean(ops.sum(pixels, 1))]

    arrays = [np.uint32([0, 7, 2**31 - 1, 2**31, 2**32 - 1]), np.full((2, 300), 255, "uint8")]
    assert_close(run_openvino(Calling(fn), tmp_path, arrays), fn(*arrays))
