"""Every op's node survives a `.keras` file: cornu's own, and to and from Keras."""

import numpy as np
import pytest

import cornu
from cornu import tree
from cornu.ops.nodes import operation_class
from tests.helpers import assert_close, floats
from tests.ops.contract import all_rows
from tests.sampling import sampled

ROWS = [row for row in all_rows() if row.arrays and all(x.ndim for x in row.arrays)]  # batches
SHARED = [row for row in ROWS if not row.keras_lacks]


def cases(rows, one_in, salt):
    return [sampled(row, name=row.id, one_in=one_in, salt=salt) for row in rows]


def save(framework, row, path, symbolic):
    """Save a model of the op alone. Arrays after the first `symbolic` become constants."""
    fed = row.arrays[:symbolic]
    inputs = [framework.Input(batch_shape=x.shape, dtype=x.dtype.name) for x in fed]
    outputs = row.run(*inputs, *row.arrays[symbolic:], namespace=framework.ops)
    framework.Model(inputs if symbolic > 1 else inputs[0], outputs).save(path)


def round_trip(writer, reader, row, folder):
    for symbolic in sorted({1, len(row.arrays)}):
        path = folder / f"{symbolic}.keras"
        save(writer, row, path, symbolic)
        fed = row.arrays[:symbolic]
        outputs = tree.flatten(reader.saving.load_model(path)(fed if symbolic > 1 else fed[0]))
        tolerance = 1e-2 if outputs[0].dtype == "float16" else 1e-5
        assert_close(row.settled(outputs), row.settled(row.expected()), tolerance)


@pytest.mark.parametrize("row", cases(ROWS, 20, "own"))
def test_own_files(row, tmp_path):
    round_trip(cornu, cornu, row, tmp_path)


@pytest.mark.parametrize("row", cases(SHARED, 30, "theirs"))
def test_keras_files_load(keras, row, tmp_path):
    try:
        for symbolic in (1, len(row.arrays)):
            save(keras, row, tmp_path / "trial.keras", symbolic)
    except Exception:
        pytest.skip("Keras cannot write this call")
    round_trip(keras, cornu, row, tmp_path)


@pytest.mark.parametrize("row", cases(SHARED, 30, "ours"))
def test_keras_loads_our_files(keras, row, tmp_path):
    try:
        round_trip(keras, keras, row, tmp_path)
    except Exception:  # many of its nodes fail on the list that a tuple of axes comes back as
        pytest.skip("Keras cannot read its own file of this call")
    round_trip(cornu, keras, row, tmp_path)


def test_a_node_keeps_the_data_format_it_was_made_with():
    x = floats(1, 4, 4, 2)
    node = cornu.ops.max_pool(cornu.KerasTensor(x.shape), 2)._keras_history.operation
    cornu.config.set_image_data_format("channels_first")
    assert np.shape(node(x)) == (1, 2, 2, 2)


def test_options_that_cornu_lacks_are_refused():
    with pytest.raises(ValueError, match="novel"):
        operation_class("OneHot").from_config({"num_classes": 3, "novel": True})
