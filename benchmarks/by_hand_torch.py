"""The workloads in `torch.nn`, with fused Adam and channels-last convolutions."""

import torch
from torch import nn
from torch.nn import functional

from benchmarks.workloads import CLASSES, HEADS, HIDDEN, VOCABULARY, WIDTH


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
    def __init__(self):
        super().__init__()
        self.project, self.mix = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)
        self.feed = nn.Sequential(nn.Linear(WIDTH, HIDDEN), nn.ReLU(), nn.Linear(HIDDEN, WIDTH))
        self.norms = nn.ModuleList([nn.LayerNorm(WIDTH), nn.LayerNorm(WIDTH)])

    def forward(self, x):
        q, k, v = self.project(x).unflatten(-1, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        seen = functional.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2)
        x = self.norms[0](x + self.mix(seen))
        return self.norms[1](x + self.feed(x))


class Transformer(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Embedding(VOCABULARY, WIDTH), Block(), Block())
        self.head = nn.Linear(WIDTH, CLASSES)

    def forward(self, x):
        return self.head(self.body(x).mean(1))


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.body, self.head = nn.LSTM(32, 128, batch_first=True), nn.Linear(128, CLASSES)

    def forward(self, x):
        return self.head(self.body(x)[1][0][0])


MODELS = {"mlp": mlp, "convnet": Convnet, "transformer": Transformer, "lstm": Recurrent}


def caller(x):
    model, x = eager(), torch.from_numpy(x)
    return lambda: model(x)


def trainer(name, example):
    model = MODELS[name]()
    optimizer = torch.optim.Adam(model.parameters(), fused=True)

    def epoch(batches):
        for x, y in batches:
            optimizer.zero_grad()
            loss = functional.cross_entropy(model(torch.from_numpy(x)), torch.from_numpy(y).long())
            loss.backward()
            optimizer.step()
        return loss.item()

    return epoch
