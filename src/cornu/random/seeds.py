"""Where seeds come from."""

from __future__ import annotations

import operator
import random
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeAlias

import numpy as np

from cornu.common import errors, naming
from cornu.common.state import local, scoped
from cornu.common.types import Tensor
from cornu.core.call_stack import inside, outside_traces
from cornu.core.conversion import is_array, to_tensor
from cornu.core.variable import Variable
from cornu.engines import registry
from cornu.engines.base import Array
from cornu.serialization import Configurable

Seed: TypeAlias = "int | SeedGenerator | Tensor | None"

if "_source" not in globals():
    _source = random.Random()  # our own, so that no other library's draws shift ours
    _global: list[SeedGenerator] = []
    _shuffles = [_source.getrandbits(62)]


def fresh_seed() -> int:
    """Return a seed for something that was given none. `set_random_seed` fixes the sequence."""
    return _source.getrandbits(31)


def shuffle_seed(used: int = 0) -> int:
    """Return the seed for the next pass over data, given that those below `used` are spent.

    Passes count up from it, so two `fit`s of one epoch shuffle as one of two epochs does.
    """
    _shuffles[0] = max(_shuffles[0], used)
    return _shuffles[0]


def _start(seed: int) -> Array:
    if isinstance(seed, bool) or not isinstance(seed, (int, np.integer)):
        raise ValueError(f"A seed must be an integer, a SeedGenerator or None, but is {seed!r}.")
    return np.array([int(seed) % 2**32, 0], np.uint32).view(np.int32)


def _jump(pair: Any, step: Any) -> Any:
    return (pair + 1) * 1664525 + step


class SeedGenerator(Configurable):
    """A source of seeds that gives new random numbers every time it is used.

    Pass it as the `seed` of a function in `cornu.random`. Its state is a variable, so it also
    advances in compiled code. In a custom layer, create one in `__init__` and keep it as an
    attribute, so that its state is tracked and saved with the layer.

    Args:
        seed: The integer that determines the sequence. None picks one at random, which
            `utils.set_random_seed` makes repeatable.
        name: The name of the generator.

    Example:
        >>> seeds = cornu.random.SeedGenerator(7)
        >>> first, second = (cornu.random.normal((), seed=seeds) for _ in range(2))
        >>> bool(first == second)
        False
        >>> bool(first == cornu.random.normal((), seed=cornu.random.SeedGenerator(7)))
        True
    """

    _tracked_as = "seed"
    _unsaved = ("name",)

    def __init__(self, seed: int | None = None, name: str | None = None) -> None:
        self.seed, self.name = seed, naming.choose_name(name, "SeedGenerator")
        start = _start(fresh_seed() if seed is None else seed)
        with inside(self):
            self.state = Variable(start, trainable=False, name="seed_generator_state")

    def next(self, ordered: bool = True) -> Tensor:
        """Return the next seed, a tensor of two int32 values, and advance the state.

        Args:
            ordered: Whether the state advances by counting up. Otherwise it jumps to a distant one.
        """
        engine, state = local.engine, self.state._as_tensor()
        if engine in self.state._handed_out:  # native code may have written to it unseen
            state = engine.copy(state)
        seed = engine.map_seed(lambda pair, step: pair + 0 * step, state)
        self.state.assign(engine.map_seed(operator.add if ordered else _jump, seed))
        return seed


def _global_generator() -> SeedGenerator:
    if not _global:
        with scoped(frame=None):
            _global.append(
                SeedGenerator(random.SystemRandom().getrandbits(31), "global_seed_generator")
            )
    return _global[0]


def global_variables() -> list[Variable]:
    """List the state that draws without a seed use."""
    return [_global_generator().state]


def draw_seed(seed: Seed) -> Tensor:
    """Return the pair of int32 that a `seed` argument stands for. Each replica gets another."""
    pair = _pair(seed)
    if local.replica is None or not local.replica.index:
        return pair
    offset = local.replica.index * 7919
    return local.engine.map_seed(lambda pair, step: pair + (1 - step) * offset, pair)


def _pair(seed: Seed) -> Tensor:
    if seed is None or isinstance(seed, SeedGenerator):
        return (seed or _global_generator()).next()
    if is_array(seed) and not isinstance(seed, np.integer):
        pair = local.engine.native_seed(local.engine.fetch(to_tensor(seed)))
        if tuple(pair.shape) != (2,):
            raise ValueError(f"A tensor seed is a pair of integers, not shape {tuple(pair.shape)}.")
        return pair
    return to_tensor(_start(seed))


def agree_on_seeds(gather: Callable[[Any], list[Any]]) -> None:
    """Have all processes go on as the first does, with initial weights and with shuffling."""
    state, _shuffles[0] = gather((_source.getstate(), _shuffles[0]))[0]
    _source.setstate(state)


def random_state() -> dict[str, Any]:
    """Return the state of cornu's, Python's, NumPy's and the engines' global generators."""
    return {
        "draws": _global_generator().state.numpy(),
        "seeds": _source.getstate(),
        "shuffles": _shuffles[0],
        "python": random.getstate(),
        "numpy": np.random.get_state(legacy=False),  # noqa: NPY002
        "engines": {
            name: engine.native_generator_state() for name, engine in list(registry.loaded.items())
        },
    }


def restore_random_state(state: dict[str, Any]) -> None:
    """Undo `random_state`."""
    _global_generator().state.assign(state["draws"])
    _source.setstate(state["seeds"])
    _shuffles[0] = state["shuffles"]
    random.setstate(state["python"])
    np.random.set_state(state["numpy"])  # noqa: NPY002
    for name, engine in list(registry.loaded.items()):
        if own := state["engines"].get(name):
            engine.restore_native_generator(own)


@contextmanager
def keeping_random_state() -> Iterator[None]:
    """Undo what the block draws from cornu's, Python's, NumPy's and the engines' generators."""
    state = random_state()
    try:
        yield
    finally:
        restore_random_state(state)


def set_random_seed(seed: int) -> None:
    """Seed all random number generators, to make a program repeatable.

    It seeds cornu, Python's `random`, NumPy's global generator and those of the backends. Call it
    before you build a model.

    Initial weights and the order of shuffled data are then the same on every backend. Dropout and
    `cornu.random` repeat on one backend, and differ between backends unless you call
    `config.enable_portable_random()`.

    Args:
        seed: An integer that is not negative.

    Example:
        >>> cornu.utils.set_random_seed(42)
        >>> first = float(cornu.random.normal(()))
        >>> cornu.utils.set_random_seed(42)
        >>> first == float(cornu.random.normal(()))
        True
    """
    seed = errors.whole_number("seed", seed, least=0) % 2**32
    _source.seed(seed)
    _shuffles[0] = random.Random(f"shuffles {seed}").getrandbits(62)
    random.seed(seed)
    np.random.seed(seed)  # noqa: NPY002 - users' code draws from it
    with outside_traces():
        _global_generator().state.assign(_start(fresh_seed()))
    for name in registry.BUILT_IN:
        if sys.modules.get(name):  # imported by the user, whose native code may draw from it
            registry.load(name)
    registry.for_every_engine("seed", lambda engine: engine.seed_native_generator(seed))
