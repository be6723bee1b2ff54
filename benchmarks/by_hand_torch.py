"""The workloads in `torch.nn`, eager or compiled, with fused Adam and channels-last images."""

import contextlib

import torch
from torch import nn
from torch.nn import functional

from benchmarks.workloads import CLASSES, LARGE, SMALL, VOCABULARY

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


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.body, self.head = nn.LSTM(32, 128, batch_first=True), nn.Linear(128, CLASSES)

    def forward(self, x):
        return self.head(self.body(x)[1][0][0])


MODELS = {"mlp": mlp, "convnet": Convnet, "transformer": Transformer, "lstm": Recurrent}
MODELS["large"] = lambda: Transformer(LARGE)


def caller(x):
    model, x = eager().to(DEVICE), torch.from_numpy(x).to(DEVICE)
    return lambda: model(x)


def trainer(name, example, compiled=False):
    model = MODELS[name]().to(DEVICE)
    mixed = (
        torch.autocast(DEVICE.type, torch.bfloat16) if name == "large" else contextlib.nullcontext()
    )
    optimizer = torch.optim.Adam(model.parameters(), fused=True)

    def loss_of(x, y):
        with mixed:
            return functional.cross_entropy(model(x), y.long())

    forward = torch.compile(loss_of) if compiled else loss_of

    def epoch(batches):
        for x, y in batches:
            optimizer.zero_grad()
            x, y = torch.from_numpy(x).to(DEVICE), torch.from_numpy(y).to(DEVICE)
            loss = forward(x, y)
            loss.backward()
            optimizer.step()
        return loss.item()

    return epoch
