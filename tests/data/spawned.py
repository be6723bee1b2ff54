"""Datasets that report the settings of the process that loads them. Run it with a start method."""

import multiprocessing
import sys

import numpy as np

import cornu
from cornu import config


def seen():
    policy = cornu.mixed_precision.global_policy().name
    is_interactive = config.is_interactive_logging_enabled()
    return config.image_data_format(), config.floatx(), config.epsilon(), policy, is_interactive


class Reporting(cornu.utils.PyDataset):
    def __init__(self, **options):
        super().__init__(**options)
        self.expected = seen()

    def __len__(self):
        return 2

    def __getitem__(self, index):
        assert seen() == self.expected, seen()
        return np.full((1, 1), multiprocessing.parent_process() is not None, "float32")


def in_a_pool():
    with multiprocessing.Pool(1) as pool:
        assert pool.apply(seen) == seen()


def main(method, with_loaders):
    multiprocessing.set_start_method(method)
    config.set_image_data_format("channels_first")
    config.disable_interactive_logging()
    config.set_floatx("float64")
    cornu.mixed_precision.set_global_policy("float32")
    model = cornu.Sequential([cornu.Input((1,)), cornu.layers.Identity()])
    for epsilon in (1e-3, 1e-4):  # a fork server is running by the second time
        config.set_epsilon(epsilon)
        assert model.predict(Reporting(use_multiprocessing=True), verbose=0).all()
    if with_loaders:
        import grain
        import torch

        assert all(torch.utils.data.DataLoader(Reporting(), num_workers=1))
        options = grain.MultiprocessingOptions(num_workers=1)
        assert all(grain.MapDataset.source(Reporting()).to_iter_dataset().mp_prefetch(options))
        (child := multiprocessing.Process(target=in_a_pool)).start()  # and its own children
        child.join()
        assert child.exitcode == 0


if __name__ == "__main__":
    main(sys.argv[1], "loaders" in sys.argv)
