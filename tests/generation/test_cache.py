"""The cache gives the logits of the full forward pass, or is not used."""

import copy
import pickle

import numpy as np
import pytest

import cornu
from cornu import layers, ops
from cornu.generation import generate
from cornu.generation.choice import decoder_for
from cornu.generation.decoders import CachedDecoder
from tests.generation.models import (
    CAUSAL,
    WIDTH,
    WORDS,
    CachedMean,
    RunningMean,
    attending,
    greedy,
    model_of,
    next_scores,
)
from tests.helpers import assert_close, integers

pytestmark = pytest.mark.filterwarnings("error:`generate` runs", "ignore:With no int8")
TEXTS = integers(3, 80, high=WORDS).tolist()


def assert_agrees(model, tolerance=1e-4):
    """Prompts of one token, of a few and of more than a chunk; then rows that grow or stand."""
    model(np.int32([TEXTS[0] + [0] * 10]))
    with decoder_for(model, 3, 90) as decoder:
        assert isinstance(decoder, CachedDecoder)
        for lengths in [(1, 5, 70), (2, 6, 71), (3, 6, 72), (4, 7, 73), (9, 8, 74)]:
            texts = [text[:n] for text, n in zip(TEXTS, lengths, strict=True)]
            found = decoder(texts)
            with cornu.use_backend("numpy"):
                wanted = [next_scores(model, text) for text in texts[::2]]
            assert_close(found[::2], np.float32(wanted), tolerance)


@pytest.mark.parametrize("name", CAUSAL)
@pytest.mark.one_in(2)
def test_logits_are_those_of_the_whole_text(engine, name):
    assert_agrees(CAUSAL[name]())


@pytest.mark.parametrize("name", CAUSAL)
@pytest.mark.one_in(6)
def test_also_with_jit_compile(large_engine, name):
    (model := CAUSAL[name]()).jit_compile = True
    assert_agrees(model)


@pytest.mark.parametrize("name", ["gpt", "tied, with a shared block", "convolutions", "recurrent"])
@pytest.mark.one_in(6)
def test_also_in_half_precision(engine, name):
    cornu.mixed_precision.set_global_policy("mixed_bfloat16")
    assert_agrees(CAUSAL[name](), 0.1)


class Own(cornu.Layer):
    def __init__(self, fn):
        super().__init__(name="culprit")
        self.fn = fn

    def compute_output_shape(self, shape):
        return shape

    def call(self, x):
        return self.fn(x)


class ChangedConv(layers.Conv1D):
    def call(self, x):
        return ops.cumsum(super().call(x), 1)


class WrongHook(RunningMean):
    def cached_call(self, cache, x):
        return x


class ChangedMean(CachedMean):
    def call(self, x):
        return -super().call(x)


def counted(x):
    return ops.cast(ops.arange(ops.shape(x)[1]), "float32")[:, None]


def with_own_mask(x):
    mask = Own(lambda x: ops.tril(ops.ones((x.shape[0], x.shape[1], x.shape[1]), "bool")))
    mask.compute_output_shape = lambda shape: (None, None, None)
    return layers.MultiHeadAttention(2, 4)(x, x, attention_mask=mask(x))


OWN = {
    "counts": lambda x: x + ops.sin(counted(x)),
    "counts only far on": lambda x: x * ops.where(counted(x) > 12, -1, 1),
    "mixes faintly": lambda x: x + 1e-9 * ops.cumsum(x, 1),
    "shifts": lambda x: x + ops.pad(x, [(0, 0), (1, 0), (0, 0)])[:, :-1],
    "rolls": lambda x: x + ops.roll(x, 1, 1),
    "flips": lambda x: x + ops.flip(x, 1),
    "averages": lambda x: x - ops.mean(x, 1, keepdims=True),
    "sums in an einsum": lambda x: ops.einsum("bld,bmd->bld", x, x),
    "pairs": lambda x: x @ ops.swapaxes(x, 1, 2) @ x,
    "takes the first": lambda x: x + x[:, :1],
    "sorts": lambda x: ops.sort(x, 1),
    "scrambles": lambda x: ops.swapaxes(ops.reshape(x, (x.shape[0], WIDTH, -1)), 1, 2),
    "pools": lambda x: ops.max_pool(x, 3, 1, "same"),
    "adds the length": lambda x: x + x.shape[1] / 4,
    "branches on the length": lambda x: ops.abs(x) if x.shape[1] > 12 else x,
    "is NumPy": lambda x: ops.array(np.cumsum(ops.convert_to_numpy(x), 1)),
}
OBSTACLES = {name: lambda fn=fn: Own(fn) for name, fn in OWN.items()} | {
    "attends both ways": lambda: lambda x: layers.MultiHeadAttention(2, 4, name="culprit")(x, x),
    "has its own mask": lambda: with_own_mask,
    "convolves both ways": lambda: layers.Conv1D(WIDTH, 3, padding="same", name="culprit"),
    "goes backwards": lambda: layers.GRU(
        4, return_sequences=True, go_backwards=True, name="culprit"
    ),
    "changes a built-in call": lambda: ChangedConv(WIDTH, 2, padding="causal", name="culprit"),
    "changes a call with a hook": lambda: ChangedMean(name="culprit"),
    "has a wrong hook": lambda: WrongHook(name="culprit"),
}


@pytest.mark.parametrize("name", OBSTACLES)
def test_other_uses_of_positions_get_the_full_pass_and_a_warning(name):
    model = model_of(attending(layers.MultiHeadAttention(2, 4)), OBSTACLES[name]())
    with pytest.warns(UserWarning, match="'culprit'.*cached_call") as caught:
        found = cornu.generate(model, [[1, 2, 3], [4]], 14)
    assert found == [greedy(model, [1, 2, 3], 14), greedy(model, [4], 14)]
    assert caught[0].filename == __file__


def test_the_full_pass_works_on_every_engine(engine):
    model = model_of(RunningMean(), length=9)
    with pytest.warns(UserWarning, match="RunningMean"):
        assert cornu.generate(model, [1, 2], 8) == greedy(model, [1, 2], 8)


def test_a_model_that_gives_only_the_last_logits():
    model = model_of(layers.LSTM(4))
    with pytest.warns(UserWarning, match="LSTM"):
        assert cornu.generate(model, [1, 2], 1) == [model(np.int32([[1, 2]])).argmax()]


def test_a_stateful_layer_keeps_its_state():
    rnn = layers.GRU(4, return_sequences=True, stateful=True)
    inputs = cornu.Input((None,), 1, "int32")
    model = cornu.Sequential([inputs, layers.Embedding(WORDS, 4), rnn, layers.Dense(WORDS)])
    with pytest.warns(UserWarning, match="whole text"):
        cornu.generate(model, [1, 2], 3)
    assert not rnn.states[0].numpy().any()


def test_a_changed_layer_is_checked_again():
    model = model_of(own := Own(ops.tanh))
    assert cornu.generate(model, [1, 2], 5) == greedy(model, [1, 2], 5)
    own.fn = OWN["counts"]
    with pytest.warns(UserWarning, match="culprit"):
        assert cornu.generate(model, [1, 2], 5) == greedy(model, [1, 2], 5)


def test_lengths_and_new_weights_need_no_new_program(compiling_engine):
    (model := CAUSAL["gpt"]()).jit_compile = True
    for length, count in [(2, 3), (70, 5), (1, 9)]:
        model.set_weights([np.roll(w, 1, 0) for w in model.get_weights()])
        prompt = TEXTS[0][:length]
        assert cornu.generate(model, prompt, count) == greedy(model, prompt, count)
    with decoder_for(model, 1, 100) as decoder:
        single = (
            decoder.recording if compiling_engine in ("jax", "torch") else decoder.token_program
        )
        assert single.trace_count == 1
        assert decoder.chunk_program.trace_count == (compiling_engine != "torch")


def test_a_text_may_fill_the_cache():
    model, prompt = CAUSAL["gpt"](), TEXTS[0] + TEXTS[1][:44]
    assert cornu.generate(model, [prompt, [1]], 4)[0] == greedy(model, prompt, 4)


def test_a_long_text_moves_to_a_larger_cache(monkeypatch):
    monkeypatch.setattr(generate, "_STRETCH", 3)
    model, prompt = CAUSAL["gpt"](), TEXTS[0] + TEXTS[1][:44]
    assert cornu.generate(model, prompt, 8) == greedy(model, prompt, 8)


def test_streams_do_not_share_a_cache_and_survive_a_switch():
    model = CAUSAL["gpt"]()
    streams, found = [cornu.generate(model, [n, 2], 6, stream=True) for n in (1, 5)], []
    for backend in ("numpy", "torch", "jax", "torch", "numpy", "numpy"):
        cornu.set_backend(backend)
        found.append([next(stream) for stream in streams])
    assert np.transpose(found).tolist() == [greedy(model, [n, 2], 6) for n in (1, 5)]


def test_the_model_is_as_before(tmp_path):
    model = CAUSAL["gpt"]()
    count, text = len(model.variables), cornu.generate(model, [1, 2], 4)
    model.save(tmp_path / "model.keras")
    loaded = cornu.saving.load_model(tmp_path / "model.keras")
    for same in (model, loaded, copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert (len(same.variables), cornu.generate(same, [1, 2], 4)) == (count, text)
