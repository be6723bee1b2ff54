"""The workloads in `torch.nn`, eager or compiled, with fused Adam and channels-last images."""

import contextlib
import functools

import torch
from torch import nn
from torch.nn import functional

from benchmarks.workloads import CLASSES, DECODERS, FOR_A_GPU, LARGE, SMALL, STAGES, VOCABULARY

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")


def eager():
    return nn.Sequential(*(part for _ in range(8) for part in (nn.Linear(64, 64), nn.ReLU())))


def mlp():
    hidden = [nn.Linear(784, 256), nn.ReLU(), nn.Linear(256, 256), nn.ReLU()]
    return nn.Sequential(*hidden, nn.Linear(256, CLASSES))


class Convnet(nn.Module):
    def __init__(self):
        super().__init__()
        first = [nn.Conv2d(1, 32, 3), nn.ReLU(), nn.MaxPool2d(2)]
        second = [nn.Conv2d(32, 64, 3), nn.ReLU(), nn.MaxPool2d(2)]
        self.body = nn.Sequential(*first, *second).to(memory_format=torch.channels_last)
        self.head = nn.Sequential(nn.Flatten(), nn.Dropout(0.5), nn.Linear(1600, CLASSES))

    def forward(self, x):
        return self.head(self.body(x.permute(0, 3, 1, 2)).permute(0, 2, 3, 1))


class Block(nn.Module):
    def __init__(self, size):
        super().__init__()
        width, self.heads, _, hidden, _ = size
        self.project, self.mix = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.feed = nn.Sequential(nn.Linear(width, hidden), nn.ReLU(), nn.Linear(hidden, width))
        self.norms = nn.ModuleList([nn.LayerNorm(width), nn.LayerNorm(width)])

    def forward(self, x):
        q, k, v = self.project(x).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        seen = functional.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2)
        x = self.norms[0](x + self.mix(seen))
        return self.norms[1](x + self.feed(x))


class Transformer(nn.Module):
    def __init__(self, size=SMALL):
        super().__init__()
        self.body = nn.Sequential(nn.Embedding(VOCABULARY, size.width), Block(size), Block(size))
        self.head = nn.Linear(size.width, CLASSES)

    def forward(self, x):
        return self.head(self.body(x).mean(1))


class DecoderBlock(nn.Module):
    def __init__(self, width, heads):
        super().__init__()
        self.heads, self.mix = heads, nn.Linear(width, width)
        self.project = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        wide = [nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU("tanh")]
        self.feed = nn.Sequential(*wide, nn.Linear(4 * width, width))

    def forward(self, x):
        q, k, v = (
            y.unflatten(-1, (self.heads, -1)).transpose(1, 2) for y in self.project(x).chunk(3, -1)
        )
        seen = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.mix(seen.transpose(1, 2).flatten(2))
        return x + self.feed(x)


class LanguageModel(nn.Module):
    def __init__(self, size):
        super().__init__()
        blocks, width, heads, length, words, tied = size
        self.embedding, self.head = nn.Embedding(words, width), nn.Linear(width, words, bias=False)
        self.positions = nn.Parameter(torch.randn(length, width) * 0.02)
        nn.init.normal_(self.embedding.weight, std=0.02)
        if tied:
            self.head.weight = self.embedding.weight
        stack = [DecoderBlock(width, heads) for _ in range(blocks)]
        self.body = nn.Sequential(*stack, nn.LayerNorm(width))

    def forward(self, x):
        return self.head(self.body(self.embedding(x) + self.positions))


def normalized_conv(inputs, outputs, size, stride=1):
    conv = nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs))


class Bottleneck(nn.Module):
    def __init__(self, inputs, width, stride):
        super().__init__()
        narrow = [normalized_conv(inputs, width, 1, stride), nn.ReLU(True)]
        narrow += [normalized_conv(width, width, 3), nn.ReLU(True)]
        self.body = nn.Sequential(*narrow, normalized_conv(width, 4 * width, 1))
        is_first = inputs != 4 * width
        self.skip = normalized_conv(inputs, 4 * width, 1, stride) if is_first else nn.Identity()

    def forward(self, x):
        return (self.body(x) + self.skip(x)).relu_()


class ResNet(nn.Module):
    def __init__(self):
        super().__init__()
        stack, inputs = [normalized_conv(3, 64, 7, 2), nn.ReLU(True), nn.MaxPool2d(3, 2, 1)], 64
        for stage, count in enumerate(STAGES):
            for block in range(count):
                stack.append(Bottleneck(inputs, 64 << stage, 2 if stage and not block else 1))
                inputs = 256 << stage
        self.body = nn.Sequential(*stack).to(memory_format=torch.channels_last)
        self.head = nn.Linear(inputs, 1000)

    def forward(self, x):
        return self.head(self.body(x.permute(0, 3, 1, 2)).mean((2, 3)))


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.body, self.head = nn.LSTM(32, 128, batch_first=True), nn.Linear(128, CLASSES)

    def forward(self, x):
        return self.head(self.body(x)[1][0][0])


MODELS = {"mlp": mlp, "convnet": Convnet, "transformer": Transformer, "lstm": Recurrent}
MODELS["large"] = lambda: Transformer(LARGE)
MODELS["resnet"] = ResNet
MODELS |= {name: functools.partial(LanguageModel, size) for name, size in DECODERS.items()}


def caller(x):
    model, x = eager().to(DEVICE), torch.from_numpy(x).to(DEVICE)
    return lambda: model(x)


def trainer(name, example, compiled=False, captured=False):
    model = MODELS[name]().to(DEVICE)
    mixed = (
        torch.autocast(DEVICE.type, torch.bfloat16)
        if name in FOR_A_GPU
        else contextlib.nullcontext()
    )
    optimizer = torch.optim.Adam(model.parameters(), fused=True, capturable=captured)

    def loss_of(x, y):
        with mixed:
            return functional.cross_entropy(model(x).flatten(0, -2), y.flatten().long())

    forward = torch.compile(loss_of) if compiled else loss_of

    def step(x, y):
        optimizer.zero_grad()
        loss = forward(x, y)
        loss.backward()
        optimizer.step()
        return loss

    run = as_cuda_graph(step) if captured else step

    def epoch(batches):
        for x, y in batches:
            loss = run(torch.from_numpy(x).to(DEVICE), torch.from_numpy(y).to(DEVICE))
        return loss.item()

    return epoch


def as_cuda_graph(step):
    """Capture `step` at its first call, and replay it on copies of each batch."""
    graph, fixed = torch.cuda.CUDAGraph(), []

    def replay(*batch):
        if not fixed:
            with torch.cuda.stream(torch.cuda.Stream()):  # the optimizer makes its state here
                torch.cuda.synchronize()
                for _ in range(3):
                    step(*batch)
            torch.cuda.synchronize()
            with torch.cuda.graph(graph):
                fixed.extend([*batch, step(*batch)])
        for target, source in zip(fixed, batch, strict=False):
            target.copy_(source)
        graph.replay()
        return fixed[-1]

    return replay
