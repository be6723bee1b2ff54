"""A Keras model inside a torch module, with a DataLoader and torch's optimizer."""

import os

os.environ["KERAS_BACKEND"] = "torch"
import keras
import numpy as np
import torch

model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(8, "relu"), keras.layers.Dense(3)])
rows = torch.utils.data.TensorDataset(torch.rand(16, 4), torch.arange(16) % 3)
loader = torch.utils.data.DataLoader(rows, batch_size=8, shuffle=True)
optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)
model.train()
for x, y in loader:
    model.zero_grad()
    torch.nn.functional.cross_entropy(model(x), y).backward()
    optimizer.step()
own = keras.optimizers.SGD(0.1)
for x, y in loader:
    model.zero_grad()
    keras.losses.SparseCategoricalCrossentropy(from_logits=True)(y, model(x)).backward()
    with torch.no_grad():
        own.apply([v.value.grad for v in model.trainable_weights], model.trainable_weights)


class Outer(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.body, self.head = model, torch.nn.Linear(3, 1)

    def forward(self, x):
        return self.head(self.body(x))


outer = Outer().to("cpu")
outer(torch.rand(2, 4)).sum().backward()
print("RESULT", len(list(outer.parameters())), np.shape(model.predict(loader)))
