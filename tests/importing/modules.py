"""A case for each module of `torch.nn`, and for functions that models often call."""

import torch
from torch import nn
from torch.nn import functional as F  # noqa: N812


class Fn(nn.Module):
    """A function of the inputs and of some modules, as a module."""

    def __init__(self, fn, *parts):
        super().__init__()
        self.fn, self.parts = fn, nn.ModuleList(parts)

    def forward(self, *xs):
        return self.fn(*self.parts, *xs)


def _written(x):
    y = x.clone()
    y[:, 1:3], y[:, 0] = 2 * x[:, :2], 7
    y[y > 1] = 0
    y[:, torch.tensor([0, 2])] += 1
    return y


def _tied():
    table, head = nn.Embedding(5, 4), nn.Linear(4, 5)
    head.weight = table.weight
    return Fn(lambda table, head, ids: head(table(ids)) + table.weight[:, 0], table, head)


# The shapes of the inputs, without the batch. A list stands for indices below 5.
VECTOR, LINE, IMAGE, VOLUME, IDS = (6,), (4, 6), (4, 7, 6), (4, 5, 4, 6), [3]
_SPACES = {1: LINE, 2: IMAGE, 3: VOLUME}
_ACTIVATIONS = (
    "CELU ELU GELU GLU Hardshrink Hardsigmoid Hardswish Hardtanh Identity LeakyReLU LogSigmoid "
    "Mish PReLU RReLU ReLU ReLU6 SELU SiLU Sigmoid Softplus Softshrink Softsign Tanh Tanhshrink "
    "Flatten AlphaDropout Dropout Dropout1d FeatureAlphaDropout"
)
_PAIRWISE = (
    "BCEWithLogitsLoss CosineSimilarity HingeEmbeddingLoss HuberLoss L1Loss MSELoss "
    "MultiLabelSoftMarginLoss PairwiseDistance PoissonNLLLoss SmoothL1Loss SoftMarginLoss"
)
_BY_RANK = {
    "AdaptiveAvgPool": (3,),
    "AdaptiveMaxPool": (3, True),
    "AvgPool": (3, 2, 1, True, False),
    "BatchNorm": (4,),
    "CircularPad": (2,),
    "ConstantPad": (1, 0.5),
    "Conv": (4, 6, 3, 2, 1, 1, 2),
    "ConvTranspose": (4, 6, 3, 2, 1, 1, 2, True, 2),
    "InstanceNorm": (4, 1e-5, 0.1, True, True),
    "LPPool": (2, 2),
    "LazyBatchNorm": (),
    "LazyConv": (2, 2, 2, 1, 2),
    "LazyConvTranspose": (2, 2, 3),
    "LazyInstanceNorm": (),
    "MaxPool": (2, 2, 1, 2, True, True),
    "ReflectionPad": (2,),
    "ReplicationPad": (2,),
    "ZeroPad": (1,),
}


def _of(name, *args, **options):
    return lambda: getattr(nn, name)(*args, **options)


def _fn(fn, *makers):
    return lambda: Fn(fn, *(make() for make in makers))


def _unpool(rank):
    pair = _of(f"MaxPool{rank}d", 2, return_indices=True), _of(f"MaxUnpool{rank}d", 2)
    return _fn(lambda pool, unpool, x: unpool(*pool(x)), *pair)


def _loss(name, arrange, **options):
    return _fn(lambda loss, *xs: loss(*arrange(*xs)), _of(name, **options))


_BLOCK = {"dim_feedforward": 8, "batch_first": True}
CASES = {
    **{name: (_of(name), LINE) for name in _ACTIVATIONS.split()},
    **{name: (_of(name), VECTOR, VECTOR) for name in _PAIRWISE.split()},
    **{
        f"{name}{rank}d": (_of(f"{name}{rank}d", *args), space)
        for name, args in _BY_RANK.items()
        for rank, space in _SPACES.items()
    },
    **{f"MaxUnpool{rank}d": (_unpool(rank), space) for rank, space in _SPACES.items()},
    **{name: (_of(name, 1), LINE) for name in ("LogSoftmax", "Softmax", "Softmin")},
    **{name: (_of(name, 6, 3), VECTOR) for name in ("GRUCell", "LSTMCell", "RNNCell", "Linear")},
    **{
        name: (_of(name, 6, 3, 2, batch_first=True, bidirectional=True, dropout=0.5), LINE)
        for name in ("GRU", "LSTM", "RNN")
    },
    "LSTM projected": (_of("LSTM", 6, 5, bias=False, proj_size=2), LINE),
    "AvgPool2d counting": (_of("AvgPool2d", 3, 2, 1, True), IMAGE),
    "BCELoss": (_loss("BCELoss", lambda a, b: (a.sigmoid(), b.sigmoid())), VECTOR, VECTOR),
    "Bilinear": (_of("Bilinear", 6, 6, 2), VECTOR, VECTOR),
    "ChannelShuffle": (_of("ChannelShuffle", 2), IMAGE),
    "Conv2d same": (
        _of("Conv2d", 4, 4, 2, padding="same", padding_mode="reflect", groups=4),
        IMAGE,
    ),
    "CosineEmbeddingLoss": (
        _loss("CosineEmbeddingLoss", lambda a, b: (a, b, a[:, 0].sign())),
        VECTOR,
        VECTOR,
    ),
    "CrossEntropyLoss": (
        _loss("CrossEntropyLoss", lambda a, b: (a, b[:, 0]), label_smoothing=0.1),
        VECTOR,
        IDS,
    ),
    "CrossMapLRN2d": (_of("CrossMapLRN2d", 3), IMAGE),
    "CTCLoss": (
        _fn(
            lambda loss, x, y: loss(
                x.log_softmax(2), y[:1].expand(4, 3)[:, :1] + 1, (2,) * 4, (1,) * 4
            ),
            _of("CTCLoss"),
        ),
        LINE,
        IDS,
    ),
    "AdaptiveLogSoftmaxWithLoss": (
        _fn(lambda m, x: m.log_prob(x), _of("AdaptiveLogSoftmaxWithLoss", 6, 5, [2], 2)),
        VECTOR,
    ),
    "Dropout2d": (_of("Dropout2d"), IMAGE),
    "Dropout3d": (_of("Dropout3d"), VOLUME),
    "Embedding": (_of("Embedding", 5, 4, padding_idx=1), IDS),
    "EmbeddingBag": (_of("EmbeddingBag", 5, 4), IDS),
    "Fold": (_of("Fold", (3, 4), 2), LINE),
    "FractionalMaxPool2d": (_of("FractionalMaxPool2d", 2, 3), IMAGE),
    "FractionalMaxPool3d": (_of("FractionalMaxPool3d", 2, 2), VOLUME),
    "GaussianNLLLoss": (_loss("GaussianNLLLoss", lambda a, b: (a, b, 2.0)), VECTOR, VECTOR),
    "GroupNorm": (_of("GroupNorm", 2, 4), IMAGE),
    "KLDivLoss": (
        _loss("KLDivLoss", lambda a, b: (a, b.softmax(1)), reduction="batchmean"),
        VECTOR,
        VECTOR,
    ),
    "LayerNorm": (_of("LayerNorm", 6), LINE),
    "LayerNorm of two axes": (_of("LayerNorm", LINE), LINE),
    "LazyLinear": (_of("LazyLinear", 3), LINE),
    "LinearCrossEntropyLoss": (
        _fn(lambda loss, a, b: loss(a, b[:, 0]), _of("LinearCrossEntropyLoss", 6, 5)),
        VECTOR,
        IDS,
    ),
    "LocalResponseNorm": (_of("LocalResponseNorm", 3), IMAGE),
    "MarginRankingLoss": (
        _loss("MarginRankingLoss", lambda a, b: (a, b, a.sign())),
        VECTOR,
        VECTOR,
    ),
    "MultiLabelMarginLoss": (
        _loss("MultiLabelMarginLoss", lambda a, b: (a, F.pad(b, (0, 3), value=-1))),
        VECTOR,
        IDS,
    ),
    "MultiMarginLoss": (_loss("MultiMarginLoss", lambda a, b: (a, b[:, 0])), VECTOR, IDS),
    "MultiheadAttention": (_of("MultiheadAttention", 6, 2, batch_first=True), LINE, LINE, LINE),
    "NLLLoss": (_loss("NLLLoss", lambda a, b: (a, b[:, 0])), VECTOR, IDS),
    "PixelShuffle": (_of("PixelShuffle", 2), IMAGE),
    "PixelUnshuffle": (_of("PixelUnshuffle", 2), (3, 4, 6)),
    "RMSNorm": (_of("RMSNorm", 6), LINE),
    "Softmax2d": (_of("Softmax2d"), IMAGE),
    "SyncBatchNorm": (_of("SyncBatchNorm", 4), IMAGE),
    "Threshold": (_of("Threshold", 0.1, 2), LINE),
    "Transformer": (_of("Transformer", 6, 2, 1, 1, **_BLOCK), LINE, (3, 6)),
    "TransformerDecoder": (
        lambda: nn.TransformerDecoder(nn.TransformerDecoderLayer(6, 2, **_BLOCK), 2),
        LINE,
        (3, 6),
    ),
    "TransformerDecoderLayer": (_of("TransformerDecoderLayer", 6, 2, **_BLOCK), LINE, (3, 6)),
    "TransformerEncoder": (
        lambda: nn.TransformerEncoder(nn.TransformerEncoderLayer(6, 2, **_BLOCK), 2),
        LINE,
    ),
    "TransformerEncoderLayer": (
        _of("TransformerEncoderLayer", 6, 2, norm_first=True, **_BLOCK),
        LINE,
    ),
    "TripletMarginLoss": (_of("TripletMarginLoss"), VECTOR, VECTOR, VECTOR),
    "TripletMarginWithDistanceLoss": (_of("TripletMarginWithDistanceLoss"), VECTOR, VECTOR, VECTOR),
    "Unflatten": (_of("Unflatten", 2, (2, 3)), LINE),
    "Unfold": (_of("Unfold", 2, padding=1), IMAGE),
    "Upsample": (_of("Upsample", scale_factor=1.5, mode="bicubic"), IMAGE),
    "Upsample linear": (_of("Upsample", 9, mode="linear"), LINE),
    "Upsample exact": (_of("Upsample", (3, 9, 4), mode="nearest-exact"), VOLUME),
    "UpsamplingBilinear2d": (_of("UpsamplingBilinear2d", (9, 4)), IMAGE),
    "UpsamplingNearest2d": (_of("UpsamplingNearest2d", scale_factor=2), IMAGE),
    "antialias": (_fn(lambda x: F.interpolate(x, (3, 4), mode="bicubic", antialias=True)), IMAGE),
    "causal attention": (
        _fn(
            lambda x: F.scaled_dot_product_attention(
                x, x[:, :2], x[:, 2:], is_causal=True, enable_gqa=True
            )
        ),
        IMAGE,
    ),
    "cond": (_fn(lambda x: torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,))), LINE),
    "grid_sample": (
        _fn(lambda x, at: F.grid_sample(x, at, "bicubic", "reflection", False)),
        IMAGE,
        (3, 3, 2),
    ),
    "indexing": (
        _fn(
            lambda x, at: (x.gather(1, at), x[:, at[0]], x.scatter_add(1, at, x), F.one_hot(at, 5))
        ),
        VECTOR,
        IDS,
    ),
    "ordering": (
        _fn(
            lambda x: (*x.topk(2, 1), *x.sort(2, True), *x.min(1), x.cumsum(1), x.roll(1, 2).tril())
        ),
        LINE,
    ),
    "statistics": (
        _fn(lambda x: (x.std(1), x.logsumexp(2), F.normalize(x), torch.cdist(x, x + 1), x.prod(1))),
        LINE,
    ),
    "rounding": (
        _fn(
            lambda x: [
                x.div(0.3, rounding_mode=m) + (x * 4).long().div(3, rounding_mode=m)
                for m in ("floor", "trunc")
            ]
        ),
        LINE,
    ),
    "tied": (_tied, IDS),
    "weight_norm": (lambda: nn.utils.parametrizations.weight_norm(nn.Conv1d(4, 2, 3)), LINE),
    "writing": (_fn(_written), LINE),
}


def inputs(name, batch, seed=0):
    rng = torch.Generator().manual_seed(seed)
    return tuple(
        torch.randint(5, (batch, *shape), generator=rng)
        if isinstance(shape, list)
        else torch.randn(batch, *shape, generator=rng)
        for shape in CASES[name][1:]
    )


def make(name):
    """Make a module whose weights and statistics are all random."""
    torch.manual_seed(0)
    module = CASES[name][0]()
    module(*inputs(name, 3))
    with torch.no_grad():
        for weight in module.parameters():
            weight.add_(torch.randn_like(weight) / 8)
    return module
