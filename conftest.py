"""Fixtures for the tests and for the examples in docstrings."""

import gc
import os
import zlib

os.environ.setdefault("KERAS_BACKEND", "jax")  # the oracle's
os.environ.setdefault("CORNU_BACKEND", "jax")
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
# On a GPU, compute float32 in full and not as TF32, and leave memory for other test processes.
os.environ.setdefault("NVIDIA_TF32_OVERRIDE", "0")
os.environ.setdefault("JAX_DEFAULT_MATMUL_PRECISION", "highest")
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
# Many tests compile the same program, and XLA's compiler takes most of their time.
os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", os.path.abspath(".pytest_cache/xla"))
os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
# torch's threads spin while they wait for a busy core.
os.environ.setdefault("OMP_NUM_THREADS", "1")

import hypothesis
import numpy as np
import pytest

import cornu
from cornu.common.settings import settings
from cornu.random.seeds import set_random_seed

hypothesis.settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=50, database=None
)
hypothesis.settings.load_profile("seeded")

TRAINING_ENGINES = ("jax", "torch", "tensorflow", "numpy")


def pytest_addoption(parser):
    """Add `--engines`."""
    parser.addoption("--engines", help="keep only the cases for these engines, as in jax,torch")


def _runs_on(item, engines):
    values = item.callspec.params.values() if hasattr(item, "callspec") else ()
    return any(isinstance(value, str) and value in engines for value in values)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """Leave most cases of a test marked `one_in` to `make test-slow`."""
    if engines := config.getoption("engines"):
        items[:] = [item for item in items if _runs_on(item, engines.split(","))]
    for item in items:
        sample = item.get_closest_marker("one_in")
        if sample and zlib.crc32(item.name.encode()) // 7 % sample.args[0]:
            item.add_marker(pytest.mark.slow)


def pytest_collection_finish():
    """Keep the engines' modules and the test cases out of each later garbage collection."""
    gc.collect()
    gc.freeze()


@pytest.fixture(autouse=True)
def _fresh_settings(request, doctest_namespace):
    """Start each test seeded and on NumPy. Only slow tests wait for Inductor."""
    doctest_namespace.update(cornu=cornu, np=np, ops=cornu.ops)
    before = {k: v for k, v in vars(settings).items() if k != "revision"}
    settings.inductor &= request.node.get_closest_marker("slow") is not None
    cornu.set_backend("numpy")  # always possible, whatever 64-bit variables linger
    if "grad" in getattr(getattr(request.node, "dtest", None), "name", ""):
        cornu.set_backend("torch")
    set_random_seed(0)
    yield
    settings.change(**before)


@pytest.fixture(autouse=True)
def _no_jax_array(request, monkeypatch):
    """Only users' native JAX code may lean on `__jax_array__`."""

    def refuse(variable):
        pytest.fail("cornu relied on __jax_array__")  # which no `except Exception` can hide

    if request.node.get_closest_marker("native_jax") is None:
        monkeypatch.setattr(cornu.Variable, "__jax_array__", refuse)


@pytest.fixture(params=(*TRAINING_ENGINES, "openvino"))
def engine(request):
    """Run the test on every engine."""
    cornu.set_backend(request.param)
    return request.param


@pytest.fixture(params=TRAINING_ENGINES)
def training_engine(request):
    """Run the test on every engine that has gradients."""
    cornu.set_backend(request.param)
    return request.param


@pytest.fixture(params=("jax", "torch", "tensorflow", "openvino"))
def compiling_engine(request):
    """Run the test on every engine that has a compiler."""
    cornu.set_backend(request.param)
    return request.param


@pytest.fixture(params=("jax", "torch", "tensorflow"))
def large_engine(request):
    """Run the test on the engines that have it all: gradients, a compiler, and devices."""
    cornu.set_backend(request.param)
    return request.param


@pytest.fixture(scope="session")
def keras():
    """The real Keras, on JAX: an oracle and a black box."""
    import keras

    return keras
