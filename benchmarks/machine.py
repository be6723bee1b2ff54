"""Prints the GPU's name, if any, and the operations per second that large matrix products reach."""

import json
import timeit

import torch


def rate(x, wait):
    def product():
        x @ x
        wait()

    return 2 * len(x) ** 3 / min(timeit.repeat(product, number=1, repeat=8))


if torch.cuda.is_available():
    x = torch.randn(8192, 8192, dtype=torch.bfloat16, device="cuda")
    print(json.dumps([torch.cuda.get_device_name(), rate(x, torch.cuda.synchronize)]))
else:
    x = torch.rand(2048, 2048)
    print(json.dumps([None, max(rate(same, lambda: None) for same in (x, x.numpy()))]))
