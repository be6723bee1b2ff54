"""A damaged file raises a ValueError and changes no weight. It never crashes or hangs."""

import h5py
import pytest

import cornu
from cornu.saving import load_model
from tests.processes import run_python
from tests.sampling import sampled
from tests.saving.damage import KINDS, written
from tests.saving.files import save

# glibc then fills new memory with this byte, so that using it unset crashes every time.
CHILD = {"CORNU_BACKEND": "numpy", "MALLOC_PERTURB_": "165", "PYTHONWARNINGS": "ignore"}


@pytest.mark.parametrize(
    ("kinds", "rounds"),
    [
        sampled(KINDS[:-1], 4, name="a few of each", one_in=1),
        *(sampled([kind], 100, name=kind, one_in=10**6) for kind in KINDS),
    ],
)
def test_zeroed_cut_and_flipped_regions(tmp_path_factory, kinds, rounds):
    code = "from tests.saving.damage import run\n"
    for kind in kinds:
        code += f"run({kind!r}, {str(tmp_path_factory.mktemp('damage'))!r}, {rounds})\n"
    assert min(map(float, run_python(code, **CHILD).split())) > 0.2


def test_the_damage_that_hdf5_does_not_survive(tmp_path):
    """Zeros at the end of a large group crash it, and zeros in a heap of strings hang it."""
    path, _ = written("Keras 2 weights", tmp_path)
    content = path.read_bytes()
    at = content.index(b"GCOL") + 16
    path.write_bytes(content[:at] + bytes(16) + content[at + 16 :])
    code = f"""
        from tests.saving.damage import *
        assert is_refused(zoo.convnet(cornu)[0].load_weights, Path({str(path)!r}), "heap")
        model = cornu.Sequential([cornu.Input((2,)), *(cornu.layers.Dense(2) for _ in range(5))])
        model.compile("adam", "mse")
        path = save(stepped(model), Path({str(tmp_path)!r}, "m.weights.h5"))
        content = path.read_bytes()
        for lost in range(400, 4000, 200):
            path.write_bytes(content[:-lost] + bytes(lost))
            assert is_refused(model.load_weights, path, lost)
    """
    run_python(code, **CHILD)


class Labelled(cornu.layers.Identity):
    labels = ("cat", "dög")

    def save_own_variables(self, store):
        store["labels"] = list(self.labels)

    def load_own_variables(self, store):
        self.labels = [label.decode() for label in store["labels"]]


def test_stored_text_has_a_checksum(tmp_path):
    model = cornu.Sequential([cornu.Input((2,)), Labelled()])
    model.load_weights(path := save(model, tmp_path / "m.weights.h5"))
    assert model.layers[0].labels == ["cat", "dög"]
    path.write_bytes(path.read_bytes().replace(b"cat", b"bat"))
    with h5py.File(path) as root:
        assert root["layers/labelled/vars/labels"][0] == b"bat"
    with pytest.raises(ValueError, match="checksum"):
        model.load_weights(path)


def test_an_asset_whose_name_is_damaged_is_not_passed_over(tmp_path):
    (lookup := cornu.layers.IntegerLookup()).adapt([3, 5])
    path = save(cornu.Sequential([cornu.Input((1,), dtype="int32"), lookup]), tmp_path / "m.keras")
    path.write_bytes(b"assetz/".join(path.read_bytes().rsplit(b"assets/", 1)))
    with pytest.raises(ValueError, match="damaged"):
        load_model(path)
