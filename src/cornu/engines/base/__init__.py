"""The engine protocol: what a backend has to provide.

Primitives are called with tensors of their own engine that already share a dtype, and with axes
that are in range and not negative. They check nothing that the ops above them have checked.
"""

from __future__ import annotations

import abc
import contextlib
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np

from cornu.common import dtypes
from cornu.common.errors import BackendError
from cornu.common.types import Shape, Sizes, Tensor
from cornu.engines.base.distributed import Cluster, DistributedContext

Array = np.ndarray[Any, Any]
Axes = tuple[int, ...]
Tensors = list[Tensor]
Unary = Callable[[Tensor], Tensor]
Binary = Callable[[Tensor, Tensor], Tensor]
Reduction = Callable[[Tensor, Axes, bool], Tensor]  # (x, at least one axis, keepdims)
Pooling = Callable[[Tensor, Axes, Axes, str], Tensor]  # (channels-last x, window, strides, padding)
Spec = tuple[Shape, str]
# Takes variables' values and inputs; gives new values by variable position, and outputs.
Step = Callable[[Tensors, Tensors], tuple[dict[int, Tensor], Tensors]]
# With `Engine.skips_steps`, the key of a further update: a bool, and if false none is made.
# The last output then says why.
GO_AHEAD = -1
ScanBody = Callable[[Tensors, Tensors], tuple[Tensors, Tensors]]
# Takes the inputs and the outputs' gradients; gives the inputs' gradients, or None for some.
Backward = Callable[[Tensors, Tensors], Tensors]
Fetch = Callable[[], Tensor | None]


class Recipe(NamedTuple):
    """Says how a sparse or ragged tensor is made of plain ones. It is hashable."""

    build: Callable[[Any, Tensors], Tensor]
    form: Any
    parts: int


class SparseFormat(Protocol):
    """An engine's sparse tensors, seen as a list of positions with a value each."""

    def entries(self, x: Any) -> tuple[Tensor, Tensor]:
        """Give int32 positions of shape (entries, rank), in order, and the values.

        A position occurs more than once only with zeros.
        """

    def build(self, positions: Tensor, values: Tensor, sizes: Sizes) -> Any:
        """Undo `entries`, for positions in any order. Values at one position add up."""

    def dense(self, x: Any) -> Tensor:
        """Give a plain tensor."""


class Program(Protocol):
    """A compiled `Step`. If it may call back into Python, a method `calls_python` says whether."""

    def __call__(self, state: Tensors, inputs: Tensors) -> tuple[Tensors, Tensors]:
        """Give the written variables' new storage (none if updated in place), and the outputs."""

    def accepts(self, inputs: Tensors) -> bool:
        """Tell whether the program also serves inputs of other sizes than it was traced for."""


class Engine(abc.ABC):
    """One backend's primitives. Subclass it to add a backend."""

    name: ClassVar[str]
    packages: ClassVar[tuple[str, ...]] = ()  # top-level modules that hold its native code
    differentiates: ClassVar[bool] = True
    differentiates_while: ClassVar[bool] = True  # gradients pass through its `while_loop`
    compiles: ClassVar[bool] = True
    abstract: ClassVar[bool] = False  # its tensors have shapes but no values
    threads_state: ClassVar[bool] = True  # programs take variables as arguments
    updates_in_place: ClassVar[bool] = False  # a variable's storage is mutable
    has_handles: ClassVar[bool] = False  # it is an object that native optimizers and graphs keep
    reads_storage: ClassVar[bool] = True  # ops may take it as it is, also after `release`
    donates: ClassVar[bool] = False  # programs can destroy it
    skips_steps: ClassVar[bool] = False  # they heed `GO_AHEAD`
    frees_axes: ClassVar[bool] = False  # one program can serve inputs of many sizes
    can_call_host: ClassVar[bool] = False  # its graphs can call Python, with text too
    frees_axes_at_once: ClassVar[bool] = False  # and should, from the first call on
    free_axes_round_otherwise: ClassVar[bool] = False  # than a program for fixed sizes does

    tensor_class: Any  # for `isinstance`
    needs_fetching = False  # there are several kinds of device, and primitives do not mix them

    def __init__(self) -> None:
        self.types: set[type] = set()  # exact tensor types met so far: faster than `isinstance`
        self.kinds: dict[str, set[Any]] = {}  # `dtypes.KINDS`, as native dtypes
        self.floats: set[Any] = set()
        self.scalars = dict(dtypes.PYTHON_SCALARS)
        self.fused: dict[str, Callable[..., Any]] = {}  # its kernels; see `KernelTable`
        self.concrete = self  # the engine that holds values

    def adopt(self, module: Any, names: str, **renamed: str) -> None:
        """Use functions of `module` as primitives, under the same name or another."""
        for ours, theirs in {**{name: name for name in names.split()}, **renamed}.items():
            setattr(self, ours, getattr(module, theirs))

    def use_dtypes(self, native: dict[str, Any]) -> None:
        """Learn the `dtype` attribute that tensors have for each name, for the ops' fast paths."""
        for kind, names in dtypes.KINDS.items():
            self.kinds[kind] = {native[name] for name in names if name in native}
        self.floats = self.kinds["float"]

    def as_one(self, composite: Callable[..., Any], args: tuple[Any, ...]) -> Any:
        """Call a pure function of its arguments, as one kernel if the engine can make one."""
        return composite(*args)

    # Conversion and creation.

    @abc.abstractmethod
    def from_numpy(self, array: Array) -> Tensor:
        """Copy an array into a tensor of the same dtype."""

    @abc.abstractmethod
    def to_numpy(self, x: Tensor) -> Array:
        """Give the values of `x`, perhaps in the tensor's own memory."""

    def feed(self, array: Array) -> Tensor:
        """Prepare an array that nobody will change as an input for a program."""
        return self.from_numpy(array)

    def take_over(self, array: Array) -> Tensor:
        """Make a tensor of an array that nobody else has, if possible in the array's memory."""
        return self.feed(array)

    def from_pool(self, shape: Sizes, dtype: str) -> tuple[Tensor, Array] | None:
        """Give a tensor to fill and its memory, if what tensors free serves only later tensors."""
        return None

    def is_on_host(self, x: Tensor) -> bool:
        """Tell whether `x` can be read without a transfer from an accelerator."""
        return True

    def start_download(self, x: Tensor) -> Callable[[], Array]:
        """Give a function that reads `x` and waits for nothing that is computed after it."""
        return lambda: self.to_numpy(x)

    def fetch(self, x: Tensor) -> Tensor:
        """Give `x` on the kind of device that this thread computes on; itself if it is there."""
        return x

    def version(self, x: Tensor) -> object:
        """Give something that changes when `x` is changed in place; None if that cannot be told."""
        return None if self.updates_in_place else 0

    def check_indices(self, indices: Tensor, size: Any) -> None:  # noqa: B027
        """Raise an `IndexError` for indices out of range, if `take` would do worse with them."""

    def accept(self, x: Any) -> Tensor:
        """Take an instance of `tensor_class` whose exact type is not in `types` yet."""
        self.types.add(type(x))
        return x

    def number(self, value: Any, dtype: str) -> Tensor:
        """Make a number, or one of the engine's symbolic `scalars`, into a tensor."""
        return self.full((), value, dtype)

    def scalar(self, value: Any, dtype: str) -> Tensor:
        """Make a number into an operand for a primitive whose other operand is a tensor."""
        return self.number(value, dtype)

    def supports(self, dtype: str) -> bool:
        """Tell whether tensors can have this dtype."""
        return True

    def allow_64_bits(self, allowed: bool) -> None:  # noqa: B027
        """Follow `config.set_x64_mode`, if the engine needs telling."""

    def on_device(self, kind: str, number: int) -> contextlib.AbstractContextManager[Any] | None:
        """Make tensors on that "cpu", "gpu" or "tpu" inside the block; None if there is none."""
        return contextlib.nullcontext() if (kind, number) == ("cpu", 0) else None

    def dtype(self, x: Tensor) -> str:
        """Name the dtype of `x`."""
        return dtypes.from_numpy(x.dtype)

    def shape(self, x: Tensor) -> tuple[Any, ...]:
        """Give the sizes of `x`, with a scalar tensor or symbol for each unknown one."""
        return tuple(x.shape)

    def as_size(self, x: Tensor) -> Any:
        """Make a scalar tensor into a size."""
        return int(x)

    bitcast: Callable[[Tensor, str], Tensor]  # as `ndarray.view`, and not from or to booleans
    cast: Callable[[Tensor, str], Tensor]
    copy: Unary
    full: Callable[[Sizes, Any, str], Tensor]
    arange: Callable[[Any, Any, Any, str], Tensor]

    # Elementwise. Binary primitives broadcast.

    abs: Unary
    arccos: Unary
    arccosh: Unary
    arcsin: Unary
    arcsinh: Unary
    arctan: Unary
    arctanh: Unary
    ceil: Unary
    cos: Unary
    cosh: Unary
    erf: Unary
    erfc: Unary
    erfinv: Unary
    exp: Unary
    expm1: Unary
    floor: Unary
    i0: Unary
    imag: Unary
    isinf: Unary
    isnan: Unary
    lgamma: Unary
    log: Unary
    log1p: Unary
    logical_not: Unary
    negative: Unary
    real: Unary
    round: Unary  # halves go to the even neighbour
    rsqrt: Unary
    sigmoid: Unary
    sign: Unary
    sin: Unary
    sinh: Unary
    sqrt: Unary
    stop_gradient: Unary
    tan: Unary
    tanh: Unary
    add: Binary
    arctan2: Binary
    bitwise_and: Binary
    bitwise_or: Binary
    bitwise_xor: Binary
    complex: Binary
    divide: Binary
    equal: Binary
    floor_divide: Binary
    gammainc: Binary
    left_shift: Binary
    less: Binary
    less_equal: Binary
    logical_and: Binary
    logical_or: Binary
    maximum: Binary
    minimum: Binary
    mod: Binary
    multiply: Binary
    not_equal: Binary
    power: Binary
    right_shift: Binary
    subtract: Binary
    where: Callable[[Tensor, Tensor, Tensor], Tensor]

    # Reductions keep the dtype, but `argmax` and `argmin` give int32.

    all: Reduction
    any: Reduction
    max: Reduction
    mean: Reduction
    min: Reduction
    prod: Reduction
    sum: Reduction
    argmax: Callable[[Tensor, int], Tensor]
    argmin: Callable[[Tensor, int], Tensor]
    cumprod: Callable[[Tensor, int], Tensor]
    cumsum: Callable[[Tensor, int], Tensor]
    # (values, an id for each row, the number of ids, "sum", "prod", "max" or "min", ids are sorted)
    segment: Callable[[Tensor, Tensor, Any, str, bool], Tensor]

    def sum_over_replicas(self, x: Tensor) -> Tensor:
        """Add up `x` from all replicas, where each runs the step on its own share of a batch."""
        return x

    # Ordering. Positions are int32, and NaN comes last.

    argsort: Unary  # along the last axis; stable
    nonzero: Unary  # of a vector of booleans
    searchsorted: Callable[[Tensor, Tensor, bool], Tensor]  # (sorted, vector, after equal ones)

    # Rearranging and indexing. Indices are in range and not negative.

    broadcast_to: Callable[[Tensor, Sizes], Tensor]
    concatenate: Callable[[Tensors, int], Tensor]
    flip: Callable[[Tensor, Axes], Tensor]
    pad: Callable[[Tensor, Sequence[Sizes], Any], Tensor]  # (x, (before, after) per axis, value)
    reshape: Callable[[Tensor, Sizes], Tensor]
    stack: Callable[[Tensors, int], Tensor]
    take: Callable[[Tensor, Tensor, int], Tensor]
    take_along_axis: Callable[[Tensor, Tensor, int], Tensor]
    transpose: Callable[[Tensor, Axes], Tensor]

    def index(self, x: Tensor, key: tuple[Any, ...]) -> Tensor:
        """Apply NumPy's basic indexing: ints, slices with positive steps, and None."""
        return x[key]

    def split(self, x: Tensor, count: int, axis: int) -> Tensors | None:
        """Cut `x` into equal parts, if the engine can do better than a slice for each."""
        return None

    def unstack(self, x: Tensor) -> Tensors:
        """Split `x` along its first axis, which is dropped."""
        return [self.index(x, (i,)) for i in range(x.shape[0])]

    # Products and windows. Images are channels-last; padding is "valid" or "same".

    matmul: Binary  # both of rank 2 or more
    einsum: Callable[..., Tensor]  # the equation has "->"
    conv: Callable[[Tensor, Tensor, Axes, str, Axes], Tensor]  # (x, kernel, strides, pad, dilation)
    max_pool: Pooling
    average_pool: Pooling  # padding does not count towards the average

    # Linear algebra on the last two axes, in 32 or 64 bits. Operands have the same batch axes.

    cholesky: Unary
    det: Unary
    eig: Callable[[Tensor], Sequence[Tensor]]  # complex values and vectors
    eigh: Callable[[Tensor], Sequence[Tensor]]
    lu: Callable[[Tensor], Sequence[Tensor]]  # both factors in one, and LAPACK's pivots from zero
    qr: Callable[[Tensor, bool], Sequence[Tensor]]  # (x, complete)
    singular_values: Unary
    slogdet: Callable[[Tensor], Sequence[Tensor]]
    solve: Binary
    solve_triangular: Callable[[Tensor, Tensor, bool], Tensor]  # (a, b, lower)
    svd: Callable[[Tensor, bool], Sequence[Tensor]]  # (x, full); as NumPy's

    # Fourier transforms along the last axis, in 32 or 64 bits.

    fft: Unary
    ifft: Unary
    rfft: Unary
    irfft: Callable[[Tensor, Any], Tensor]  # (length // 2 + 1 values, length)

    # Sparse and ragged tensors.

    sparse: SparseFormat | None = None
    has_ragged: ClassVar[bool] = False  # then its primitives take them where they can

    def is_sparse(self, x: Any) -> bool:
        """Tell whether `x` is a sparse tensor of this engine."""
        return False

    def is_ragged(self, x: Any) -> bool:
        """Tell whether `x` is a ragged tensor of this engine."""
        return False

    def padded(self, x: Any) -> Tensor:
        """Fill up the rows of a ragged tensor with zeros."""
        return x

    def unpadded(self, x: Tensor) -> Any:
        """Make a ragged tensor without the zeros at the end of the last axis."""
        raise NotImplementedError(f"{self.name} has no ragged tensors.")

    def call_host(self, fn: Callable[..., Array], xs: Tensors, sizes: Sizes, dtype: str) -> Tensor:
        """Have the graph being traced call a function of arrays. Needs `can_call_host`."""
        raise NotImplementedError(f"{self.name} cannot call Python from a graph.")

    def as_dataset(self, elements: Any, specs: Any) -> Any:
        """Wrap a `data.dataset.Dataset`, whose elements are like `specs`, as the engine's own."""
        raise NotImplementedError(f"{self.name} has no datasets that stream.")

    def as_subset(self, samples: Any, rows: list[int]) -> Any:
        """Wrap some of the samples in a sequence as the engine's own dataset."""
        raise NotImplementedError(f"{self.name} has no datasets with an index.")

    def in_dataset(self) -> bool:
        """Tell whether a function of the engine's own input pipelines is being traced."""
        return False

    def take_apart(self, x: Any) -> tuple[Tensors, Recipe] | None:
        """Give the plain tensors in a sparse or ragged one, and how to put them together."""
        return None

    # Random draws are a function of the seed, a pair of int32.

    uniform: Callable[[Tensor, Sizes, str], Tensor]
    normal: Callable[[Tensor, Sizes, str], Tensor]

    gamma: Binary  # (seed, one shape parameter for each draw)
    binomial: Callable[[Tensor, Tensor, Tensor], Tensor]  # (seed, counts, chances), all floats

    def native_seed(self, seed: Any) -> Tensor:
        """Make a pair of int32 from a seed in the engine's own form."""
        return self.cast(seed, "int32")

    def seed_native_generator(self, seed: int) -> None:  # noqa: B027
        """Seed the global generator that users' native code draws from, if there is one."""

    def native_generator_state(self) -> list[Array]:
        """Give the state of that generator, if the engine lets us."""
        return []

    def restore_native_generator(self, state: list[Array]) -> None:  # noqa: B027
        """Undo `native_generator_state`."""

    # Storage for variables.

    def stand_in(self, variable: Any) -> Tensor:
        """Give a variable's value, on an engine that stands in for the `concrete` one."""
        return self.full(variable.shape, 0, variable.dtype)

    @classmethod
    def join(cls, cluster: Cluster) -> None:
        """Connect this process to the others of its job. It comes before the engine is loaded."""
        raise BackendError(
            f"The {cls.name} backend runs in one process. Use jax, torch or tensorflow."
        )

    @classmethod
    def is_launched(cls) -> bool:
        """Tell whether the engine's own launcher has started this process, which is yet to join."""
        return False

    def devices(self, kind: str | None) -> list[str]:
        """Name the devices of all processes: of one kind, or of the best that there is."""
        return ["cpu:0"] * (kind in (None, "cpu"))

    def distributed_context(
        self, devices: Array, axis_names: Sequence[str], batch_axis: str
    ) -> DistributedContext | None:
        """Make a team of a mesh of devices' names; None if the engine uses only one device."""
        return None

    def ambient_context(self) -> DistributedContext | None:
        """Give the team for a scope of the engine's own, if the user has opened one."""
        return None

    def takes_layout(self, layout: Any) -> bool:
        """Tell whether `layout` is this engine's way to spread a tensor over devices."""
        return False

    def lay_out(self, x: Tensor, layout: Any) -> Tensor:
        """Spread `x` over devices, if the engine takes that layout."""
        return x

    def store(self, value: Tensor, trainable: bool, released: Any = None) -> Tensor:
        """Make storage that owns `value`, reusing what `release` left, if anything."""
        return value

    def assign(self, storage: Tensor, value: Tensor) -> Tensor:
        """Copy `value` into a variable, and give its storage from now on."""
        return self.copy(value)

    def adam_in_place(
        self, storage: list[Tensors], grads: Tensors, rate: Tensor, done: Tensor, *numbers: float
    ) -> bool:
        """Make one Adam update with a fused kernel, or return False and leave it to the rule.

        Args:
            storage: That of the weights, their mean gradients, and their mean squares.
            grads: The weights' gradients.
            rate: The learning rate.
            done: The number of earlier updates.
            numbers: `beta_1`, `beta_2` and `epsilon`.
        """
        return False

    def release(self, storage: Tensor, fetch: Fetch, owner: object) -> Any:
        """Let go of the storage of a variable that has moved away.

        Native code that still holds it must either work, by way of `fetch`, or fail.

        Args:
            storage: It is outdated from now on.
            fetch: Brings the variable back, and gives its storage; None if it is gone.
            owner: The variable, if its storage was handed to native code.

        Returns:
            What `store` needs in order to use the same object again.
        """
        return None

    def replicate(self, array: Array, trainable: bool, fetch: Fetch) -> Tensor:
        """Copy the value of a variable that this thread only reads. For `fetch`, see `release`."""
        return self.from_numpy(array)

    def read(self, storage: Tensor) -> Tensor:
        """Give a variable's present value in a form that outlasts `release`."""
        return storage

    def is_taping(self) -> bool:
        """Tell whether a tape is recording, which follows storage and not replicas."""
        return False

    def set_trainable(self, storage: Tensor, trainable: bool) -> None:  # noqa: B027
        """Tell the engine's own autodiff whether to follow a variable."""

    def register_variable_class(self, cls: type) -> None:  # noqa: B027
        """Let the engine's own functions take instances of `cls`. May be called repeatedly."""

    # Tracing.

    def tracing(self) -> bool:
        """Tell whether this thread is inside one of the engine's traces."""
        return False

    def outside_trace(self) -> contextlib.AbstractContextManager[Any]:
        """Suspend tracing, so that ops compute real values."""
        return contextlib.nullcontext()

    def trace_id(self) -> object:
        """Identify the innermost trace that values must not leave; None if there is none."""
        return None

    def trace_of(self, x: Tensor = None) -> object:
        """Identify the trace, graph or `vmap` that `x` cannot leave; by default the innermost."""
        return None

    def asserting(self, x: Tensor, stray: Tensor, label: str) -> Tensor | None:
        """Give `x`, and have the program fail with "[label] [stray]" unless `stray` is zero.

        None if this engine's programs cannot fail in that way.
        """
        return None

    def needs_values(self, error: Exception) -> bool:
        """Tell whether tracing may have raised `error` only because tracers hold no values."""
        return False

    def no_gradients(self) -> contextlib.AbstractContextManager[Any]:
        """Skip what the engine would record in case gradients are asked for later."""
        return contextlib.nullcontext()

    def evaluate_shapes(self, fn: Callable[[Tensors], Tensors], specs: list[Spec]) -> list[Spec]:
        """Call `fn` on native tensors with these specs, to learn those of its outputs."""
        outputs = fn([self.full(shape, 0, dtype) for shape, dtype in specs])
        return [(tuple(y.shape), self.dtype(y)) for y in outputs]

    def value_and_grad(
        self, fn: Callable[[Tensors], Tensors], primals: Tensors, nested: bool
    ) -> tuple[Tensors, Tensors]:
        """Give the outputs of `fn`, and the gradients of the first output, which is a scalar.

        Unused primals get zeros. If `nested`, the results will be differentiated in turn. A complex
        gradient, also in `with_gradient`, is that by the real part plus i times that by the other.
        """
        raise self.cannot_train()

    def cannot_train(self) -> BackendError:
        """Build the error of an engine that has no gradients."""
        return BackendError(
            f"The {self.name} backend is for inference, and computes no gradients. To train, call "
            "cornu.set_backend('jax'), 'torch', 'tensorflow' or 'numpy'."
        )

    def with_gradient(self, ys: Tensors, xs: Tensors, backward: Backward) -> Tensors:
        """Give the float tensors `ys`, whose gradients now also reach `xs` through `backward`."""
        return ys

    def remat(self, fn: Callable[[Tensors], Tensors], xs: Tensors) -> Tensors | None:
        """Call `fn`, and again for its gradients. None leaves that to `with_gradient`."""
        return fn(xs)

    def after(self, xs: Tensors, others: Tensors) -> Tensors:
        """Give `xs` such that no compiler computes with them before `others` are there."""
        return xs

    def once_computed(self, xs: Tensors) -> contextlib.AbstractContextManager[Any]:
        """Keep a program from making the block's writes if computing `xs` fails."""
        return contextlib.nullcontext()

    def profiling(self, folder: str) -> contextlib.AbstractContextManager[Any]:
        """Record the block with the engine's profiler, in files that TensorBoard reads."""
        raise BackendError(f"The {self.name} backend has no profiler. Leave out `profile_batch`.")

    def compiles_steps(self, jit_compile: bool | str) -> bool:
        """Tell whether `fit` and its relatives trace their step, given `compile`'s argument."""
        return self.compiles and jit_compile is not False

    def compile(
        self,
        step: Step,
        state: Tensors,
        inputs: Tensors,
        free_axes: list[Axes],
        optimize: bool | str,
        donate: bool,
    ) -> Program:
        """Trace `step` once, now, and compile it.

        Args:
            step: The function.
            state: Variables' storage.
            inputs: Examples of the inputs.
            free_axes: For each input, the axes whose size should be left open.
            optimize: Whether to use the optimising compiler, if that is optional; or "auto".
            donate: Whether the old values of written variables may be destroyed.
        """
        raise BackendError(f"The {self.name} backend has no compiler.")

    # Control flow, on flat lists of tensors.

    def peek(self, x: Tensor) -> Any:
        """Give a scalar as a Python number; None if it has no value, or that would have to wait."""
        return self.to_numpy(x).item() if self.has_value(x) and self.is_on_host(x) else None

    def has_value(self, x: Tensor) -> bool:
        """Tell whether Python can branch on `x`."""
        return not self.tracing()

    def stages_loops(self) -> bool:
        """Tell whether loops trace their body once, instead of running it for each turn."""
        return False

    def cond(self, pred: Tensor, yes: Callable[[], Tensors], no: Callable[[], Tensors]) -> Tensors:
        """Choose between two branches by a predicate that has no value yet."""
        return [self.where(pred, a, b) for a, b in zip(yes(), no(), strict=True)]

    def scan(
        self, body: ScanBody, carry: Tensors, xs: Tensors, length: Any, reverse: bool, unroll: int
    ) -> tuple[Tensors, Tensors]:
        """Run `body` along the first axis of `xs`; give the last carry and the stacked outputs."""
        columns, rows = [self.unstack(x) for x in xs], []
        for turn in reversed(range(length)) if reverse else range(length):
            carry, ys = body(carry, [column[turn] for column in columns])
            rows.append(ys)
        ordered = rows[::-1] if reverse else rows
        return carry, [self.stack(list(ys), 0) for ys in zip(*ordered, strict=True)]

    def vmap(self, fn: Callable[[Tensors], Tensors], xs: Tensors) -> Tensors | None:
        """Apply `fn` to all rows of `xs` at once, or give None to have it done in a loop."""
        return None

    def while_loop(
        self, test: Callable[[Tensors], Tensor], body: Callable[[Tensors], Tensors], carry: Tensors
    ) -> Tensors:
        """Apply `body` for as long as `test` holds."""
        while test(carry):
            carry = body(carry)
        return carry


def same_padding(sizes: Sizes, window: Axes, strides: Axes, dilation: Axes | None = None) -> Any:
    """Give the (before, after) padding per axis that leaves `ceil(size / stride)` windows."""
    pads = []
    for axis, (size, width, stride) in enumerate(zip(sizes, window, strides, strict=True)):
        reach = (width - 1) * (dilation[axis] if dilation else 1) + 1
        total = reach - 1 if stride == 1 else max(reach - 1 - (size - 1) % stride, 0)
        pads.append((total // 2, total - total // 2))
    return pads


# What is declared and has no default, apart from the two that describe the engine.
PRIMITIVES = frozenset(Engine.__annotations__) - {*vars(Engine), "name", "tensor_class"}
