"""Fine-tune a PyTorch model on JAX, and serve it with onnxruntime.

It needs torch, JAX, onnx and onnxruntime. A pretrained module, such as one of transformers', goes
through the same three steps.
"""

import argparse
import tempfile

import numpy as np
import onnxruntime
import torch
from torch import nn

import cornu


def convnet():
    def block(inputs, outputs):
        return nn.Conv2d(inputs, outputs, 3, padding=1), nn.BatchNorm2d(outputs), nn.ReLU()

    return nn.Sequential(
        *block(1, 16),
        nn.MaxPool2d(2),
        *block(16, 32),
        nn.Flatten(),
        nn.Dropout(0.2),
        nn.Linear(512, 10),
    )


def main(epochs=5):
    torch.manual_seed(0)
    cornu.utils.set_random_seed(0)
    (x, y), (x_test, y_test) = cornu.datasets.digits.load_data()
    x, x_test = (np.float32(images.reshape(-1, 1, 8, 8) / 16) for images in (x, x_test))
    module = convnet()

    with cornu.use_backend("jax"):
        model = cornu.from_torch(module, (torch.tensor(x[:2]),))
        model.compile("adam", cornu.losses.SparseCategoricalCrossentropy(from_logits=True))
        model.fit(x, y, epochs=epochs, verbose=2)

    with tempfile.TemporaryDirectory() as folder:
        model.export(f"{folder}/digits.onnx", format="onnx")
        (served,) = onnxruntime.InferenceSession(f"{folder}/digits.onnx").run(
            None, {"input": x_test}
        )

    module.load_state_dict(cornu.to_state_dict(model))
    back = module.eval()(torch.tensor(x_test)).detach().numpy()
    accuracies = [float((logits.argmax(1) == y_test).mean()) for logits in (served, back)]
    print("Accuracy on onnxruntime: {:.1%}; back in torch: {:.1%}".format(*accuracies))
    return accuracies


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=5)
    main(parser.parse_args().epochs)
