"""All that cornu uses of torch beyond its public API: private names and temporary patches.

Look here first when a new torch breaks something. `tests/engines/test_compat.py` checks each
entry. Most are plain aliases, which cost no extra call and which `torch.compile` recognises.
"""

from __future__ import annotations

import contextlib
import datetime
import functools
import threading
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch._subclasses import fake_tensor
from torch.utils import _python_dispatch, _pytree

from cornu.common.types import Tensor
from cornu.engines.base import Tensors

# Tracing.
FakeTensor = fake_tensor.FakeTensor
FakeTensorMode = fake_tensor.FakeTensorMode
FAKE_MODE_KEY = torch._C._TorchDispatchModeKey.FAKE
get_dispatch_mode = torch._C._get_dispatch_mode
disable_dispatch_modes = _python_dispatch._disable_current_modes
is_batched = torch._C._functorch.is_batchedtensor
functorch_level = torch._C._functorch.maybe_current_level

# Tensor subclasses and modes.
disable_subclass_dispatch = torch._C.DisableTorchFunctionSubclass
wrapper_subclass = torch.Tensor._make_wrapper_subclass
function_mode_count = torch._C._len_torch_function_stack
tree_leaves = _pytree.tree_leaves
tree_map_only = _pytree.tree_map_only

# Kernels.
fused_adam = torch._fused_adam_
foreach_multiply = torch._foreach_mul_
int8_matmul = torch._int_mm
has_vnni = torch.cpu._is_vnni_supported
standard_gamma = torch._standard_gamma
standard_gamma_grad = torch._standard_gamma_grad

# Autograd numbers its nodes in the order in which they are made.
next_node_number = torch.autograd._get_sequence_nr

_AUTOGRAD_KEY = torch._C.DispatchKey.AutogradFunctionality
_patching = threading.RLock()


def constant_for_dynamo(fn: Any) -> Any:
    """Do what `torch.compiler.assume_constant_result` does, but for its slow import of Dynamo."""
    fn._dynamo_marked_constant = True
    return fn


def hidden_from_old_dynamo(fn: Any) -> Any:
    """Keep `fn` out of compiled graphs on the versions whose Dynamo trips over a layer's call."""
    return fn if torch.__version__ >= "2.13" else torch._disable_dynamo(fn)


def is_profiling() -> bool:
    """Tell whether torch's profiler is recording."""
    return bool(torch.autograd.profiler._is_profiler_enabled)


def is_transforming() -> bool:
    """Tell whether `torch.func` or forward-mode differentiation is at work."""
    return bool(functorch_level()) or torch.autograd.forward_ad._current_level >= 0


def node_number(node: Any) -> Any:
    """Give the number of an autograd node. See `next_node_number`."""
    return node._sequence_nr()


def enable_autograd() -> Any:
    """Give a context manager that brings autograd back inside a custom op, which runs below it."""
    return torch._C._SetExcludeDispatchKeyGuard(_AUTOGRAD_KEY, False)


def mkl_lacks_avx512() -> bool:
    """Tell whether this is an AMD CPU with AVX-512, and torch has both MKL and oneDNN."""
    found: Any = getattr(torch.cpu, "get_capabilities", dict)()
    has_both = torch.backends.mkl.is_available() and torch.backends.mkldnn.is_available()
    return bool(has_both and found.get("avx512_f") and "AMD" in found.get("cpu_name", ""))


def onednn_linear(x: Tensor, matrix: Tensor, bias: Tensor | None) -> Tensor:
    """Compute `x @ matrix + bias` with oneDNN. It has no gradient."""
    if not (matrix.is_contiguous() or matrix.t().is_contiguous()):
        matrix = matrix.contiguous()
    bias = None if bias is None else bias.contiguous()
    return torch.ops.mkldnn._linear_pointwise.default(x, matrix.t(), bias, "none", [], "")


@functools.cache
def _takes_both_masks() -> bool:
    x = torch.ones(1, 1, 1, 8, device="cpu")
    try:
        torch._C._nn.scaled_dot_product_attention(x, x, x, x[..., :1] > 0, is_causal=True)
    except RuntimeError:
        return False
    return True


def fuses_attention(*tensors: Tensor, **options: Any) -> bool:
    """Tell whether `scaled_dot_product_attention` has a fused back end for these arguments.

    Up to some version, those take a mask together with `is_causal`, which the fallback and the
    documentation refuse.
    """
    if functorch_level():  # there, it cannot be asked
        return False
    if (
        options.get("is_causal")
        and options.get("attn_mask") is not None
        and not _takes_both_masks()
    ):
        return False
    return bool(torch._fused_sdp_choice(*tensors, **options) != int(torch._C._SDPBackend.MATH))


def tensor_version(x: Tensor) -> object:
    """Implement `Engine.version`, with the counter of a tensor's in-place writes."""
    if torch.compiler.is_dynamo_compiling() or x.is_inference():
        return None
    return x._version, x.requires_grad, x.retains_grad


# Compiling and exporting. Dynamo and Inductor are slow to import, so each function does that.


@contextlib.contextmanager
def _patched(owner: Any, name: str, wrap: Callable[[Any], Any]) -> Iterator[None]:
    """Replace a function of torch's by `wrap` of it, if this version has the function."""
    with _patching:
        if (original := getattr(owner, name, None)) is None:
            yield
            return
        setattr(owner, name, wrap(original))
        try:
            yield
        finally:
            setattr(owner, name, original)


def _unguarded(
    shapes: Any, owner: Any, name: str, when: Callable[..., bool] | None = None
) -> contextlib.AbstractContextManager[None]:
    """Patch a function of torch's so that the sizes that it looks at add no guards to `shapes`.

    That is safe for a function that chooses between alternatives which each suit any size.
    """

    def wrap(choose: Callable[..., Any]) -> Callable[..., Any]:
        def unguarded(*args: Any, **kwargs: Any) -> Any:
            is_free = when is None or when(*[*args, *kwargs.values()][:2])
            with shapes.suppress_guards() if is_free else contextlib.nullcontext():
                return choose(*args, **kwargs)

        return unguarded

    return _patched(owner, name, wrap)


def _conv_kernels_agree(x: Tensor, weight: Tensor) -> bool:
    """Tell whether all kernels for this convolution give results with the same memory layout.

    On the CPU they do, unless it is pointwise in 3D or oneDNN is missing.
    """
    alike = weight.fake_device.type == "cpu" and (weight.ndim < 5 or weight.shape[-1] > 1)
    return bool(alike and torch.backends.mkldnn.is_available())


def unguarded_convolutions(shapes: Any) -> contextlib.AbstractContextManager[None]:
    """Keep the choice of a convolution's kernel from tying a graph to some batch sizes."""
    return _unguarded(shapes, torch._C, "_select_conv_backend", _conv_kernels_agree)


def compile_with_inductor(graph: Any, fakes: Tensors, mode: Any) -> Any:
    """Compile an FX graph for the fake tensors of `mode`. Give None without a C++ compiler."""
    from torch._inductor.codegen.cpp import CppKernel, CppScheduling
    from torch._inductor.compile_fx import compile_fx
    from torch._inductor.exc import InvalidCxxCompiler
    from torch._inductor.fx_passes import joint_graph

    tag = torch.compiler.config.cache_key_tag  # so that no cache has code from without the patches
    # Inductor inlines a value anew at each use, in time that doubles with every round of a hash.
    # Its limit for GPUs keeps that short, and the CPU's higher one does not.
    has_hash = graph.graph.find_nodes(op="call_function", target=torch.ops.aten.bitwise_xor.Tensor)
    options = {"realize_opcount_threshold": 30} if has_hash else None
    try:
        with (
            torch.no_grad(),
            torch._guards.tracing(torch._guards.TracingContext(mode)),
            _unguarded(mode.shape_env, CppKernel, "need_use_acc_helper"),  # how to sum many values
            # For an index like `i // 16` it splits the loop, and drops what 16 does not divide.
            _patched(CppScheduling, "try_loop_split", lambda _: lambda self, nodes: nodes),
            # It takes `x + 0` or `x * 1` for `x`, even if that is a variable which is then updated.
            _patched(joint_graph, "remove_no_ops", lambda remove: lambda g, *_: remove(g, (), ())),
            torch.compiler.config.patch(cache_key_tag=f"{tag}/whole loops/no aliases"),
        ):
            return compile_fx(graph, fakes, config_patches=options)
    except Exception as error:
        if not isinstance(getattr(error, "inner_exception", error), InvalidCxxCompiler):
            raise
    return None


def scan_op(body: Callable[..., Tensors], carry: Tensors, xs: Tensors, outer: Any) -> Any:
    """Run the loop operator that `torch.export` keeps. `body` takes all tensors, one by one."""
    from torch._higher_order_ops.scan import scan_op as operator

    return operator(body, carry, xs, outer)


def drop_input_guards(program: Any) -> None:
    """Remove an exported program's checks of sizes, which decomposing would trace for minutes."""
    program._guards_code = []


def dynamic_shape_errors() -> tuple[type[Exception], ...]:
    """Give the errors of `torch.export` for a size that cannot stay dynamic."""
    from torch._dynamo.exc import UserError
    from torch.fx.experimental.symbolic_shapes import ConstraintViolationError

    return UserError, ConstraintViolationError


# Processes.


def set_group_timeout(group: Any, timeout: datetime.timedelta) -> None:
    """Set the timeout of a process group that a `DeviceMesh` has made with the default one."""
    torch.distributed.distributed_c10d._set_pg_timeout(timeout, group)


def all_reduce(x: Tensor, group: Any) -> Tensor:
    """Give the sum over a process group, by the form of the collective that can be traced."""
    from torch.distributed import _functional_collectives

    return once_arrived(_functional_collectives.all_reduce(x, "sum", group))


def once_arrived(x: Tensor) -> Tensor:
    """Give the plain tensor for what such a collective returns."""
    return x.wait() if type(x).__name__ == "AsyncCollectiveTensor" else x


def checkpoint_reader(folder: str) -> Any:
    """Give the reader that `torch.distributed.checkpoint` chooses for a path or a URL."""
    from torch.distributed.checkpoint._storage_utils import _storage_setup

    return _storage_setup(None, folder, reader=True)


def shut_down_workers(iterator: Any) -> None:
    """End the worker processes of a `DataLoader`'s iterator, if it has any."""
    getattr(iterator, "_shutdown_workers", tuple)()


# Modules.


class RebindingModule(torch.nn.Module):  # type: ignore[misc]
    """A module that calls `_bind` before torch does anything with its parameters."""

    def _bind(self) -> None:
        """Bring the parameters up to date, with `_set_parameters`."""
        raise NotImplementedError

    def _set_parameters(self, parameters: dict[str, Tensor]) -> None:
        self._parameters.clear()
        self._parameters.update(parameters)

    def named_modules(self, *args: Any, **kwargs: Any) -> Iterator[Any]:
        if not torch.compiler.is_compiling():
            self._bind()
        return super().named_modules(*args, **kwargs)  # type: ignore[no-any-return]

    def _save_to_state_dict(self, *args: Any) -> None:
        self._bind()
        super()._save_to_state_dict(*args)

    def _load_from_state_dict(self, *args: Any) -> None:
        self._bind()
        super()._load_from_state_dict(*args)

    def _apply(self, *args: Any, **kwargs: Any) -> Any:
        self._bind()
        return super()._apply(*args, **kwargs)
