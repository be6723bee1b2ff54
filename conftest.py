"""Fixtures for the tests and for the examples in docstrings."""

import collections
import gc
import inspect
import multiprocessing
import os
import signal
import sys
from importlib.metadata import version
from multiprocessing.reduction import ForkingPickler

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

import cloudpickle
import hypothesis
import numpy as np
import pytest

import cornu
from cornu.common.settings import settings
from cornu.random.seeds import set_random_seed
from tests.helpers import ENGINES, TRAINING_ENGINES
from tests.sampling import SEED, is_drawn

hypothesis.settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=50, database=None
)
hypothesis.settings.load_profile("seeded")

_TABLE = 4  # from this many cases on one engine, a test counts as a table


def pytest_addoption(parser):
    """Add the options that narrow a run down."""
    parser.addoption("--engines", help="keep only the cases for these engines, as in jax,none")
    parser.addoption("--quick", action="store_true", help="keep the doctests, and few other cases")
    parser.addoption("--as-on-windows", action="store_true", help="spawn processes, without fcntl")


def _local_by_value(pickler, x):
    """Let workers that are not forked have the classes and functions that a test defines."""
    is_code = inspect.isclass(x) or inspect.isfunction(x)
    if is_code and x.__module__.startswith("tests.") and "<" in x.__qualname__:
        return cloudpickle.loads, (cloudpickle.dumps(x),)
    return NotImplemented


def pytest_configure(config):
    """Apply `--as-on-windows`, and have JAX compile faster where it is not to optimise."""
    if config.getoption("as_on_windows"):
        multiprocessing.set_start_method("spawn")
        sys.modules["fcntl"] = None
    if multiprocessing.get_all_start_methods()[0] != "fork" or config.getoption("as_on_windows"):
        ForkingPickler.reducer_override = _local_by_value
    if os.environ.get("JAX_DISABLE_MOST_OPTIMIZATIONS") and version("jax").startswith("0.10."):
        import jax

        # JAX reads the flags once. Other builds of XLA, such as TensorFlow's, abort on this one.
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("XLA_FLAGS", "--xla_cpu_use_fusion_emitters=false", prepend=" ")
            jax.devices()


def pytest_terminal_summary(terminalreporter):
    """Say how to draw the same sample again."""
    terminalreporter.write_line(f"Sample drawn with CORNU_TEST_SEED={SEED}")


@pytest.hookimpl(tryfirst=True)
def pytest_generate_tests(metafunc):
    """Drop a table's slow cases before pytest makes a test of each, if it would only skip them."""
    is_sampled = metafunc.config.getoption("markexpr") == "not slow"
    for table in metafunc.definition.iter_markers("parametrize") if is_sampled else ():
        if type(cases := table.args[1]) is list:
            cases[:] = [
                c for c in cases if pytest.mark.slow not in getattr(c, "marks", ())
            ] or cases


def _engine_of(item):
    values = item.callspec.params.values() if hasattr(item, "callspec") else ()
    return next((value for value in values if isinstance(value, str) and value in ENGINES), None)


def _leave_undrawn_cases_for_later(items):
    """Mark as slow most cases of `one_in` tests, and of tables on engines that compile each op."""
    tables = collections.defaultdict(list)
    for item in items:
        if item.get_closest_marker("slow"):
            continue
        engine = _engine_of(item)
        is_costly = engine in ("jax", "tensorflow")
        if sample := item.get_closest_marker("one_in"):
            if not is_drawn(item.nodeid, sample.args[0] * (3 if is_costly else 2) // 2):
                item.add_marker(pytest.mark.slow)
        elif is_costly:
            tables[item.function, engine].append(item)
    for cases in tables.values():
        for item in cases if len(cases) >= _TABLE else ():
            if not is_drawn(item.nodeid, 6):
                item.add_marker(pytest.mark.slow)


def _is_quick(item):
    one_in = 3 if _engine_of(item) == "numpy" else 32
    return isinstance(item, pytest.DoctestItem) or is_drawn(f"quick/{item.nodeid}", one_in)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """Draw the sample, and apply `--engines` and `--quick`."""
    _leave_undrawn_cases_for_later(items)
    if engines := config.getoption("engines"):
        items[:] = [item for item in items if (_engine_of(item) or "none") in engines.split(",")]
    if config.getoption("quick"):
        items[:] = filter(_is_quick, items)


def pytest_sessionstart():
    """Let tests press Ctrl-C, which a shell's background jobs ignore."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_collection_finish():
    """Keep the engines' modules and the test cases out of each later garbage collection."""
    gc.collect()
    gc.freeze()


@pytest.fixture(autouse=True)
def _fresh_settings(request, doctest_namespace):
    """Start each test seeded and on NumPy. Only slow tests and marked ones wait for Inductor."""
    doctest_namespace.update(cornu=cornu, np=np, ops=cornu.ops)
    before = {k: v for k, v in vars(settings).items() if k != "revision"}
    settings.inductor &= any(map(request.node.get_closest_marker, ("slow", "inductor")))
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


@pytest.fixture(params=ENGINES)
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
