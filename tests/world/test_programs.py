"""KerasHub and KerasTuner give on cornu what they give on Keras. The models are downloaded."""

import numpy as np
import pytest

import cornu
from tests.world.running import outcome


@pytest.mark.slow
@pytest.mark.parametrize(
    "program", "generate samplers fine_tune lora resnet vit presets quantized_files search".split()
)
@pytest.mark.parametrize("backend", ["jax", "torch"])
def test_as_on_keras(backend, program, tmp_path):
    theirs, ours = (outcome(library, backend, program, tmp_path) for library in ("keras", "cornu"))
    for key, wanted in theirs.items():
        if key in ("logits", "losses"):
            for a, b in zip(cornu.tree.flatten(ours[key]), cornu.tree.flatten(wanted), strict=True):
                np.testing.assert_allclose(a, b, atol=1e-3, rtol=0)
        else:
            assert ours[key] == wanted


@pytest.mark.slow
def test_quantised_distilgpt2_keeps_its_perplexity(tmp_path):
    modes = "float32", "int8", "int4", "gptq", "awq"
    exact, int8, *others = (outcome("cornu", "torch", "quantized", tmp_path, m) for m in modes)
    assert int8["bytes"] < 0.27 * exact["bytes"] and others[0]["bytes"] < 0.22 * exact["bytes"]
    assert int8["perplexity"] < 1.02 * exact["perplexity"]
    assert all(found["perplexity"] < 1.15 * exact["perplexity"] for found in others)
