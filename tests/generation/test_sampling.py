"""What `generate` does with the logits, and with its arguments."""

import numpy as np
import pytest
import scipy.stats

import cornu
from cornu import layers, ops
from cornu.common.errors import ShapeError
from tests.generation.models import CAUSAL, model_of

CHANCES = np.array([0.1, 0.4, 0.0, 0.3, 0.2])


def constant(logits, activation=None):
    table = layers.Embedding(5, 5, cornu.initializers.Constant(np.tile(logits, (5, 1))))
    return cornu.Sequential([table, layers.Activation(activation or "linear")])


def counter():
    following = cornu.initializers.Constant(np.roll(np.eye(10), 1, 1))
    return cornu.Sequential([layers.Embedding(10, 10, following)])


@pytest.mark.parametrize("activation", [None, "softmax"])
@pytest.mark.parametrize(
    ("options", "weights"),
    [
        ({"temperature": 1}, CHANCES),
        ({"temperature": 0.5}, CHANCES**2),
        ({"top_k": 2}, [0, 4, 0, 3, 0]),
        ({"top_k": 99}, CHANCES),
        ({"top_p": 0.75}, [0, 4, 0, 3, 2]),
        ({"top_p": 1}, CHANCES),
        ({"top_p": 0.75, "top_k": 3}, [0, 4, 0, 3, 0]),
        ({"top_p": 0.75, "temperature": 0.5}, [0, 16, 0, 9, 0]),
    ],
    ids=str,
)
def test_tokens_are_as_frequent_as_they_should_be(options, weights, activation):
    model = constant(np.log(CHANCES + 1e-30), activation)
    counts = np.bincount(
        np.ravel(cornu.generate(model, [[0]] * 50, 20, seed=0, **options)), None, 5
    )
    wanted = np.divide(weights, np.sum(weights)) * counts.sum()
    assert not counts[wanted == 0].any()
    assert scipy.stats.chisquare(counts[wanted > 0], wanted[wanted > 0]).pvalue > 0.001


def test_a_seed_gives_one_text_on_all_engines(engine):
    model = CAUSAL["convolutions"]()
    found = cornu.generate(model, [1, 2], 12, temperature=1, seed=3)
    cornu.set_backend("numpy")
    assert found == cornu.generate(model, [[1, 2], [5]], 12, temperature=1, seed=3)[0]
    assert found != cornu.generate(model, [1, 2], 12, temperature=1, seed=4)


def test_without_a_seed_it_follows_the_global_one():
    model, texts = constant(np.zeros(5)), []
    model(np.int32([[0]]))
    for _ in range(2):
        cornu.utils.set_random_seed(1)
        texts.append([cornu.generate(model, [0], 20, temperature=1) for _ in range(2)])
    assert texts[0] == texts[1] and texts[0][0] != texts[0][1]


def test_stop_tokens_and_streams():
    model, prompts = counter(), [[9, 1], [4]]
    assert cornu.generate(model, prompts, 4, stop_tokens=np.array([6, 9])) == [[2, 3, 4, 5], [5]]
    steps = cornu.generate(model, prompts, 9, stop_tokens=[4, 6], stream=True)
    assert list(steps) == [[2, 5], [3, None]]
    assert next(cornu.generate(model, [1], 10**6, stream=True)) == 2
    assert cornu.generate(model, prompts, 0) == [[], []] and prompts == [[9, 1], [4]]


def test_prompts_may_be_arrays_and_tensors(engine):
    model = counter()
    assert cornu.generate(model, ops.array([[1, 2], [3, 4]]), 1) == [[3], [5]]
    assert cornu.generate(model, [ops.array([1, 2]), np.uint8([4])], 1) == [[3], [5]]
    assert cornu.generate(model, (np.int64(1), 2), 1) == [3]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        *[
            ({"prompt_ids": x}, "tokenizer")
            for x in ("hi", ["hi"], [], [[1], []], [0.5], [[[1]]], 3)
        ],
        ({"prompt_ids": [1, -1]}, "padding"),
        ({"max_new_tokens": -1}, "max_new_tokens"),
        ({"max_new_tokens": 200}, "at most 200 tokens"),
        ({"temperature": -1}, "temperature"),
        ({"top_k": 0}, "top_k"),
        ({"top_p": 0}, "top_p"),
        ({"top_p": 1.5}, "top_p"),
        ({"stop_tokens": "end"}, "stop_tokens"),
        ({"seed": 0.5}, "seed"),
    ],
    ids=str,
)
def test_bad_arguments_are_refused_at_once(options, words):
    arguments = {"prompt_ids": [1, 2], "max_new_tokens": 3, "stream": True} | options
    with pytest.raises(ValueError, match=words):
        cornu.generate(CAUSAL["gpt"](), **arguments)


def test_an_id_beyond_the_vocabulary_is_refused(engine):
    model = counter()
    with pytest.raises((IndexError, ValueError), match="10"):
        cornu.generate(model, [1, 10], 2)
    assert cornu.generate(model, [1, 2], 2) == [3, 4]


@pytest.mark.filterwarnings("ignore:`generate` runs")
def test_outputs_that_are_no_logits_are_refused():
    inner = model_of()
    with pytest.raises(ShapeError, match="it gave a dict"):
        cornu.generate(cornu.Model(inner.input, {"logits": inner.output}), [1], 2)
    with pytest.raises(FloatingPointError, match="nan"):
        cornu.generate(constant([0, 1, np.nan, 0, 0]), [1], 2)
