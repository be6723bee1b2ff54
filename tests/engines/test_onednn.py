"""Products through oneDNN equal torch's own, with derivatives of every kind."""

import pytest
import torch

import cornu
from cornu.engines.torch import _compat, onednn
from cornu.ops import composites
from tests.helpers import assert_close, floats


def derivatives(linear, xs):
    y = linear(*xs)
    first = torch.autograd.grad(y.square().mean(), xs, create_graph=True)
    second = torch.autograd.grad(sum(g.square().sum() for g in first), xs)
    with torch.autograd.forward_ad.dual_level():
        dual = linear(torch.autograd.forward_ad.make_dual(xs[0], xs[0] * 2), *xs[1:])
        return y, first, second, torch.autograd.forward_ad.unpack_dual(dual).tangent


@pytest.mark.parametrize("sizes", [(33, 40), (40, 33)])
def test_linear(sizes, monkeypatch):
    cornu.set_backend("torch")
    calls, kernel = [], _compat.onednn_linear
    monkeypatch.setattr(_compat, "onednn_linear", lambda *args: calls.append(1) or kernel(*args))
    monkeypatch.setattr(onednn, "_IS_FASTER", True)
    monkeypatch.setattr(onednn, "_FEWEST_PRODUCTS", 1)
    arrays = floats(2, 16, sizes[0]), floats(*sizes) / 8, floats(sizes[1])
    xs = [torch.tensor(x, requires_grad=True) for x in arrays]
    found = derivatives(composites.linear, xs)
    assert len(calls) > 6
    assert_close(found, derivatives(lambda x, w, b: x @ w + b, xs))


@pytest.mark.parametrize("engine", ["torch"], indirect=True)
@pytest.mark.parametrize("channels", [3, 4])
def test_a_strided_pointwise_convolution_with_few_channels_has_a_gradient(engine, channels):
    """oneDNN's own corrupts the heap."""
    for size in (48, 32, 16, 7):
        x, kernel = floats(3, size, size, channels), floats(1, 1, channels, 8)
        slope = cornu.ops.grad(lambda k, x=x: cornu.ops.mean(cornu.ops.conv(x, k, 2, "same")))
        wanted = x[:, ::2, ::2].mean((0, 1, 2), float)[:, None] / 8 + 0 * kernel
        assert_close(slope(kernel), wanted)
