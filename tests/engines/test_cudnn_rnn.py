"""What cornu hands to cuDNN's LSTM and GRU, with references in place of the library."""

import pytest
import tensorflow as tf
import torch

import cornu
from cornu import layers
from cornu.common.registry import record_dispatches
from cornu.common.state import local
from cornu.engines.jax import lstm as jax_kernels
from cornu.engines.tensorflow import kernels as tf_kernels
from tests.helpers import assert_close, floats, weighted_sum

X, MASK = floats(3, 5, 2), floats(3, 5) > -0.5


def jax_reference(x, h, c, weights, lengths, *sizes):
    from jax.experimental import rnn

    parts = rnn.unpack_lstm_weights(weights, sizes[0], sizes[1], 1, False)
    return rnn.lstm_ref(x, h, c, *parts, lengths, *sizes)


def torch_reference(input, input_h, input_c, params, rnn_mode):
    """torch's layers keep their parameters in the order of cuDNN's buffer."""
    module = getattr(torch.nn, rnn_mode.upper())(input.shape[2], input_h.shape[2])
    shapes = {name: p.shape for name, p in module.named_parameters()}

    @tf.custom_gradient
    def run(*tensors):
        x, h, c, flat = xs = [torch.tensor(t.numpy(), requires_grad=True) for t in tensors]
        parts = flat.split([shape.numel() for shape in shapes.values()])
        named = {name: part.view(shapes[name]) for name, part in zip(shapes, parts, strict=True)}
        y, last = torch.func.functional_call(
            module, named, (x, (h, c) if rnn_mode == "lstm" else h)
        )
        ys = [y, *last] if rnn_mode == "lstm" else [y, last]

        def backward(*upstream):
            upstream = [torch.tensor(tf.convert_to_tensor(g).numpy()) for g in upstream]
            grads = torch.autograd.grad(ys, xs, upstream, materialize_grads=True)
            return [tf.constant(g.numpy()) for g in grads]

        return [tf.constant(y.detach().numpy()) for y in ys], backward

    return run(input, input_h, input_c, params)


@pytest.fixture
def stand_in(engine, monkeypatch):
    """Give the function that puts a reference in the place of cuDNN."""
    monkeypatch.setattr(local.engine, "is_accelerated", lambda: True)
    monkeypatch.setattr("jax.default_backend", lambda: "gpu")
    monkeypatch.setattr(tf_kernels, "_can_call_cudnn", lambda x: True)
    for kernels in (jax_kernels, tf_kernels):
        monkeypatch.setattr(kernels._CUDNN, "_verdicts", {})
    place = "jax.experimental.rnn.lstm" if engine == "jax" else "tensorflow.raw_ops.CudnnRNN"
    return lambda reference: monkeypatch.setattr(place, reference)


def results(kind, mask, **options):
    cornu.utils.set_random_seed(0)
    layer = getattr(layers, kind)(3, return_sequences=True, return_state=True, **options)
    with record_dispatches() as calls:
        outputs = layer(X, mask=mask)
    loss = cornu.value_and_grad(lambda: weighted_sum(layer(X, mask=mask)), layer.weights)
    return (kind.lower(), True) in calls, (outputs, loss())


@pytest.mark.parametrize(
    ("engine", "kind"),
    [("jax", "LSTM"), ("tensorflow", "LSTM"), ("tensorflow", "GRU")],
    indirect=["engine"],
)
@pytest.mark.parametrize("mask", [None, MASK], ids=["plain", "masked"])
@pytest.mark.one_in(2)
def test_it_equals_the_loop(engine, kind, mask, stand_in):
    stand_in(jax_reference if engine == "jax" else torch_reference)
    options = {"bias_initializer": "normal"} if mask is None else {"use_bias": False}
    is_fused, found = results(kind, mask, **options)
    assert is_fused
    assert_close(found, results(kind, mask, use_cudnn=False, **options)[1])


@pytest.mark.parametrize("engine", ["tensorflow"], indirect=True)
@pytest.mark.parametrize("fault", ["another layout", "no kernel"])
def test_a_kernel_that_fails_its_trial_is_not_used(engine, fault, stand_in):
    if fault == "another layout":
        stand_in(lambda params, **rest: torch_reference(params=params[::-1], **rest))
    is_fused, found = results("GRU", None)
    assert not is_fused
    assert_close(found, results("GRU", None, use_cudnn=False)[1])
