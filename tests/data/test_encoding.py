import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cornu import ops, utils
from tests.helpers import assert_close, floats, integers

ENDS = st.sampled_from(["pre", "post"])


@given(
    st.lists(st.lists(st.integers(1, 9), max_size=5), min_size=1),
    st.none() | st.integers(1, 6),
    ENDS,
    ENDS,
)
def test_padding_equals_keras(keras, rows, maxlen, padding, truncating):
    ours, theirs = (
        f(rows, maxlen, "int16", padding, truncating, -1)
        for f in (utils.pad_sequences, keras.utils.pad_sequences)
    )
    np.testing.assert_array_equal(ours, theirs, strict=True)


def test_padding_text_and_vectors():
    for dtype in (object, str):
        assert utils.pad_sequences([["long"], []], dtype=dtype, value="-").tolist() == [
            ["long"],
            ["-"],
        ]
    assert utils.pad_sequences([[[1, 2]], []], 2, "float32").tolist() == [
        [[0, 0], [1, 2]],
        [[0, 0], [0, 0]],
    ]


@pytest.mark.parametrize("shape", [(), (5,), (5, 1), (5, 2), (1,)])
@pytest.mark.parametrize("count", [None, 6])
def test_one_hot_rows_equal_keras(keras, engine, shape, count):
    expected = keras.utils.to_categorical(labels := integers(*shape), count)
    np.testing.assert_array_equal(
        utils.to_categorical(labels.tolist(), count), expected, strict=True
    )
    found = utils.to_categorical(ops.convert_to_tensor(labels), count)
    assert ops.is_tensor(found)
    assert_close(found, expected)


@pytest.mark.parametrize(("axis", "order"), [(-1, 2), (0, 1), (1, 3)])
def test_normalize_equals_keras(keras, engine, axis, order):
    x = floats(3, 4) * np.float32([[1], [0], [1]])
    for given_as in (np.asarray, ops.convert_to_tensor):
        assert_close(
            utils.normalize(given_as(x), axis, order), keras.utils.normalize(x, axis, order)
        )


@pytest.mark.parametrize(
    ("action", "words"),
    [
        (lambda: utils.to_categorical([0, -1]), "label -1"),
        (lambda: utils.to_categorical([0, 3], 3), "label 3"),
        (lambda: utils.to_categorical([1.5]), "label 1.5"),
        (lambda: utils.pad_sequences([1, 2]), "in a list"),
        (lambda: utils.pad_sequences([[[1]], [[1, 2]]]), "differ in shape"),
        (lambda: utils.pad_sequences([[1]], value="-"), "dtype=object"),
        (lambda: utils.pad_sequences([[1]], padding="left"), "padding"),
    ],
)
def test_bad_input(action, words):
    with pytest.raises(ValueError, match=words):
        action()
