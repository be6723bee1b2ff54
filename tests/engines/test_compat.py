"""Each entry of each engine's `_compat.py` still does what cornu needs of it."""

import ast
import importlib
import importlib.metadata
import inspect

import numpy as np
import pytest

import cornu

ENGINES = ("jax", "openvino", "tensorflow", "torch")
CHECKS = {}


def checks(engine, names):
    """Register a function of the library and its `_compat` as the check of these entries."""

    def register(check):
        CHECKS[f"{engine}-{check.__name__}"] = engine, names.split(), check
        return check

    return register


def compat_of(engine):
    return importlib.import_module(f"cornu.engines.{engine}._compat")


# JAX.


@checks("jax", "Tracer eval_context find_top_trace trace_of")
def traces_are_identified(jax, compat):
    outside = compat.find_top_trace(())

    def traced(x):
        assert isinstance(x, compat.Tracer)
        assert compat.trace_of(x) is compat.trace_of() is not outside
        with compat.eval_context():
            assert compat.find_top_trace(()) is outside
        return x

    jax.eval_shape(traced, 1.0)


@checks("jax", "eval_jaxpr has_callbacks")
def jaxprs_are_read(jax, compat):
    def calls_back(x):
        return jax.pure_callback(np.sin, jax.ShapeDtypeStruct((), "float32"), x)

    doubled = jax.make_jaxpr(lambda x: x * 2)(1.0)
    assert compat.eval_jaxpr(doubled, [3.0]) == [6.0]
    assert not compat.has_callbacks(doubled.jaxpr)
    nested = jax.make_jaxpr(lambda x: jax.lax.cond(x > 0, calls_back, abs, x))(np.float32(1))
    assert compat.has_callbacks(nested.jaxpr)


@checks("jax", "is_batching cudnn_lstm")
def batching_is_noticed(jax, compat):
    from jax.experimental import rnn

    seen = []
    note = jax.grad(lambda x: seen.append(compat.is_batching()) or x)
    note(1.0), jax.vmap(note)(np.ones(2))
    assert seen == [False, True]
    names = "x h_0 c_0 weights seq_lengths input_size hidden_size num_layers dropout bidirectional"
    assert list(inspect.signature(rnn.lstm).parameters)[:10] == names.split()


@checks("jax", "allow_explicit_64_bits has_explicit_64_bits")
def only_explicit_dtypes_are_wide(jax, compat):
    if not compat.has_explicit_64_bits:
        with pytest.warns(UserWarning, match="keeps to 32 bits"):
            return compat.allow_explicit_64_bits(True)
    before = jax.config.jax_explicit_x64_dtypes
    try:
        compat.allow_explicit_64_bits(True)
        assert jax.numpy.asarray(np.ones(1), "float64").dtype == "float64"
        assert jax.numpy.ones(1).dtype == "float32"
    finally:
        jax.config.update("jax_explicit_x64_dtypes", before)


@checks("jax", "enable_x64")
def a_block_can_have_64_bits(jax, compat):
    with compat.enable_x64(True):
        assert jax.numpy.ones(1).dtype == "float64"
    assert jax.numpy.ones(1).dtype == "float32"


# OpenVINO.


@checks("openvino", "library")
def the_converter_is_where_it_is_kept_out(openvino, compat):
    assert f"from {compat._CONVERTER} import convert_model" in inspect.getsource(openvino)


@checks("openvino", "NO_SNIPPETS with_stable_top_k")
def top_k_is_made_stable(openvino, compat):
    opset = importlib.import_module("openvino.opset11")
    x = opset.parameter([4], np.float32)
    node = opset.topk(x, 2, 0, "max", "value")
    model = compat.with_stable_top_k(openvino.Model(node.outputs(), [x]))
    assert node.get_attributes()["stable"]
    openvino.Core().compile_model(model, "CPU", compat.NO_SNIPPETS)  # refuses unknown options


# TensorFlow.


@checks("tensorflow", "track_with")
def checkpoints_take_layers(tf, compat):
    cornu.set_backend("tensorflow")
    (layer := cornu.layers.Dense(1)).build((None, 2))
    assert len(tf.train.TrackableView(tf.train.Checkpoint(layer=layer)).descendants()) == 4


@checks("tensorflow", "array_ops math_ops nn_ops REDUCTIONS")
def kernels_take_positional_arguments(tf, compat):
    x = tf.constant([[1.0, -2.0]])
    assert compat.array_ops.transpose(x, (1, 0)).shape == (2, 1)
    assert compat.math_ops.add_v2(x, x).numpy().tolist() == [[2, -4]]
    assert compat.nn_ops.relu(x).numpy().tolist() == [[1, 0]]
    for name, kernel in compat.REDUCTIONS.items():
        given = x > 0 if name in ("all", "any") else x
        assert kernel(given, 1, True).numpy() == getattr(np, name)(given.numpy())


@checks("tensorflow", "numpy_view num_elements uses_onednn")
def eager_tensors_show_their_memory(tf, compat):
    with tf.device("CPU"):
        x = tf.fill((2, 3), 1.0)
    assert np.shares_memory(compat.numpy_view(x), compat.numpy_view(x))
    assert compat.num_elements(x) == 6
    assert isinstance(compat.uses_onednn(), bool)


@checks("tensorflow", "could_possibly_record")
def tapes_are_noticed(tf, compat):
    with tf.GradientTape():
        assert compat.could_possibly_record()
    assert not compat.could_possibly_record()


@checks("tensorflow", "call_flat concrete_functions is_in_xla watching_ops")
def graphs_are_inspected_and_called(tf, compat):
    in_xla, kinds = [], []

    def sine(x):
        in_xla.append(compat.is_in_xla(x.graph))
        return [tf.sin(x)]

    for xla in (True, False):
        function = tf.function(sine, autograph=False, jit_compile=xla)
        with compat.watching_ops(lambda kind, *args, **kwargs: kinds.append(kind)):
            trace = function.get_concrete_function(tf.TensorSpec(()))
    assert in_xla == [True, False] and "Sin" in kinds
    assert compat.call_flat(trace, [tf.constant(0.0)], trace.captured_inputs) == [0.0]
    assert (len(compat.concrete_functions(function)), compat.concrete_functions(sine)) == (1, [])


@checks("tensorflow", "exclude_from_autograph")
def autograph_leaves_cornu_alone(tf, compat):
    from tensorflow.python.autograph.impl import conversion

    compat.exclude_from_autograph()
    rules = compat.autograph.CONVERSION_RULES
    compat.exclude_from_autograph()
    assert compat.autograph.CONVERSION_RULES is rules
    assert conversion.is_allowlisted(cornu.tree.flatten)


@checks("tensorflow", "ResourceVariable is_named named_variable set_trainable variable_ops")
def a_named_variable_can_be_destroyed(tf, compat):
    variable = compat.named_variable(tf.constant(2.0), "compat_check")
    assert type(variable) is compat.ResourceVariable and variable.numpy() == 2
    assert compat.is_named(variable) and not compat.is_named(tf.Variable(2.0))
    compat.set_trainable(variable, True)
    assert variable.trainable
    compat.variable_ops.destroy_resource_op(variable.handle)
    compat.variable_ops.assign_variable_op(variable.handle, tf.zeros(0, tf.string))
    with pytest.raises(tf.errors.InvalidArgumentError):
        variable.numpy()


@checks("tensorflow", "act_as_variable")
def tapes_take_cornu_variables(tf, compat):
    variable = cornu.Variable(3.0)
    with tf.GradientTape() as tape:
        y = variable * variable
    assert tape.gradient(y, variable) == 6


@checks("tensorflow", "batch_size in_dataset set_batch_size")
def datasets_are_inspected(tf, compat):
    seen, samples = [], tf.data.Dataset.range(6)
    note = tf.autograph.experimental.do_not_convert(lambda x: seen.append(compat.in_dataset()) or x)
    batches = samples.batch(2).map(note)
    assert seen == [True] and not compat.in_dataset()
    assert list(map(compat.batch_size, (samples, batches, batches.unbatch()))) == [None, 2, None]
    compat.set_batch_size(samples, 3)
    assert compat.batch_size(samples.take(1)) == 3


@checks("tensorflow", "AutoTrackable Trackable register_container_wrappers")
def tracked_containers_are_structures(tf, compat):
    root = compat.AutoTrackable()
    root.held = {"a": [(tf.Variable(1.0), 2)]}
    assert isinstance(root.held, compat.Trackable)
    assert len(cornu.tree.flatten(root.held)) == 2


@checks("tensorflow", "RebindingModule")
def the_hooks_of_a_tf_module_exist(tf, compat):
    variable, calls = tf.Variable(1.0), []

    class Module(compat.RebindingModule):
        def _bind(self):
            calls.append(None)
            return [variable]

    assert Module().variables == () and calls
    assert tf.train.TrackableView.children(Module())["variable_0"] is variable
    assert Module()._lookup_dependency("variable_0") is variable
    assert hasattr(tf.Module, "_lookup_dependency")


@checks("tensorflow", "is_deterministic")
def determinism_is_off(tf, compat):
    assert compat.is_deterministic() is False


# torch.


@checks("torch", "foreach_multiply")
def tensors_are_multiplied_in_place(torch, compat):
    compat.foreach_multiply(xs := [torch.ones(2), torch.ones(())], torch.tensor(3.0))
    assert [x.tolist() for x in xs] == [[3, 3], 3]


@checks("torch", "FAKE_MODE_KEY FakeTensor FakeTensorMode disable_dispatch_modes get_dispatch_mode")
def fake_tensors_are_noticed(torch, compat):
    assert compat.get_dispatch_mode(compat.FAKE_MODE_KEY) is None
    with compat.FakeTensorMode() as mode:
        assert compat.get_dispatch_mode(compat.FAKE_MODE_KEY) is mode
        assert type(torch.ones(1)) is compat.FakeTensor
        with compat.disable_dispatch_modes():
            assert type(torch.ones(1)) is torch.Tensor


@checks("torch", "functorch_level is_batched")
def vmap_is_noticed(torch, compat):
    def row(x):
        assert compat.is_batched(x) and compat.functorch_level() is not None
        return x

    assert not compat.is_batched(torch.vmap(row)(torch.ones(2)))
    assert compat.functorch_level() is None


@checks("torch", "drop_input_guards")
def guards_can_be_dropped(torch, compat):
    class Even(torch.nn.Module):
        def forward(self, x):
            return x if len(x) % 2 else x + 1

    free = ({0: torch.export.Dim.AUTO},)
    program = torch.export.export(Even(), (torch.ones(4),), dynamic_shapes=free)
    compat.drop_input_guards(program)
    size = 4 if torch.__version__ < "2.9" else 3  # 2.8 has no such guards: it fixes the size
    assert program.module()(torch.ones(size)).tolist() == [2] * size


@checks("torch", "is_transforming")
def forward_mode_is_noticed(torch, compat):
    with torch.autograd.forward_ad.dual_level():
        assert compat.is_transforming()
    assert torch.vmap(lambda x: x + compat.is_transforming())(torch.zeros(1)) == 1
    assert not compat.is_transforming()


@checks("torch", "disable_subclass_dispatch tree_leaves tree_map_only")
def subclasses_can_be_bypassed(torch, compat):
    x = torch.ones(1).as_subclass(type("Subclass", (torch.Tensor,), {}))
    with compat.disable_subclass_dispatch():
        assert type(x + 1) is torch.Tensor
    assert compat.tree_leaves(compat.tree_map_only(torch.Tensor, len, ([x], {"a": 5}))) == [1, 5]


@checks("torch", "constant_for_dynamo")
def a_function_is_marked_as_torch_marks_it(torch, compat):
    marks = (compat.constant_for_dynamo, torch.compiler.assume_constant_result)
    ours, theirs = (vars(mark(lambda: None)) for mark in marks)
    assert ours == theirs


@checks("torch", "function_mode_count")
def function_modes_are_counted(torch, compat):
    with torch.device("cpu"):
        assert compat.function_mode_count() == 1
    assert compat.function_mode_count() == 0


@checks("torch", "fuses_attention")
def fused_attention_takes_a_mask_with_is_causal(torch, compat):
    q, v = torch.zeros(1, 1, 3, 3), torch.eye(3)[None, None]
    options = {"attn_mask": torch.tensor([[[[True, False, True]]]]), "is_causal": True}
    assert compat.fuses_attention(q, q, v, **options)
    assert not compat.fuses_attention(q, q, v, dropout_p=0.5)
    weights = torch.nn.functional.scaled_dot_product_attention(q, q, v, **options)
    assert weights[0, 0].tolist() == [[1, 0, 0], [1, 0, 0], [0.5, 0, 0.5]]


@checks("torch", "mkl_lacks_avx512 onednn_linear")
def onednn_multiplies_views(torch, compat):
    assert isinstance(compat.mkl_lacks_avx512(), bool)
    x = torch.arange(48.0).view(6, 8)
    for a in (x[:4, :4], x[:4, :4].t(), x[:1, :4].expand(4, 4)):
        for b in (x[:4], x[:4, ::2], x.t()[:4], x[:4, :4].contiguous().t()):
            bias = x[0, :1].expand(b.shape[1]) + 1
            assert torch.equal(compat.onednn_linear(a, b, bias), a @ b + bias)


@checks("torch", "fused_adam")
def adam_updates_in_place(torch, compat):
    weight, grad, mean, square, step = torch.tensor([[1.0], [2.0], [0.0], [0.0], [1.0]])
    options = {"lr": 0.25, "beta1": 0.9, "beta2": 0.99, "weight_decay": 0.0, "eps": 0.0}
    lists = [weight], [grad], [mean], [square], [], [step]
    compat.fused_adam(*lists, **options, amsgrad=False, maximize=False)
    assert [weight.item(), mean.item(), square.item()] == pytest.approx([0.75, 0.2, 0.04])


@checks("torch", "has_vnni int8_matmul")
def bytes_multiply_into_int32(torch, compat):
    x = torch.full((2, 2), 10, dtype=torch.int8)
    assert compat.int8_matmul(x, x).tolist() == [[200, 200], [200, 200]]
    assert isinstance(compat.has_vnni(), bool)


@checks("torch", "standard_gamma standard_gamma_grad")
def gamma_takes_a_generator(torch, compat):
    alpha = torch.full((4,), 2.0)
    first, second = (compat.standard_gamma(alpha, torch.Generator().manual_seed(0)) for _ in "ab")
    assert torch.equal(first, second) and (compat.standard_gamma_grad(alpha, first) > 0).all()


@checks("torch", "next_node_number node_number tensor_version")
def nodes_and_writes_are_counted(torch, compat):
    x, number = torch.ones(1, requires_grad=True), compat.next_node_number()
    y = x * 2
    assert compat.node_number(y.grad_fn) == number == compat.next_node_number() - 1
    assert compat.tensor_version(y) != compat.tensor_version(y.add_(1))


@checks("torch", "enable_autograd")
def autograd_comes_back(torch, compat):
    x = torch.ones(1, requires_grad=True)
    with torch._C._AutoDispatchBelowAutograd():
        assert not (x * 2).requires_grad
        with compat.enable_autograd():
            assert (x * 2).requires_grad


@checks("torch", "unguarded_convolutions")
def the_choice_of_a_convolution_is_patched(torch, compat):
    original = torch._C._select_conv_backend
    with compat.unguarded_convolutions(None):
        assert torch._C._select_conv_backend is not original
    assert torch._C._select_conv_backend is original


@checks("torch", "compile_with_inductor dynamic_shape_errors scan_op")
def the_compilers_entry_points_exist(torch, compat):
    """Running them takes long: see `test_torch_compile.py`, and the tests of export."""
    from torch._higher_order_ops.scan import scan_op
    from torch._inductor import config
    from torch._inductor.codegen.cpp import CppKernel, CppScheduling
    from torch._inductor.compile_fx import compile_fx
    from torch._inductor.exc import InvalidCxxCompiler
    from torch._inductor.fx_passes.joint_graph import remove_no_ops

    inspect.signature(compile_fx).bind("graph", "inputs", config_patches={})
    assert hasattr(config, "realize_opcount_threshold")
    inspect.signature(remove_no_ops).bind("graph", "zeros", "ones")
    inspect.signature(scan_op).bind("body", "carry", "xs", "outer")
    inspect.signature(torch._guards.TracingContext).bind("mode")
    assert callable(CppScheduling.try_loop_split) and torch.compiler.config.cache_key_tag == ""
    assert torch.__version__ < "2.9" or callable(CppKernel.need_use_acc_helper)
    assert callable(torch._guards.tracing)
    assert all(
        issubclass(x, Exception) for x in (InvalidCxxCompiler, *compat.dynamic_shape_errors())
    )


@checks("torch", "set_group_timeout")
def a_group_takes_a_timeout(torch, compat):
    """A real group opens sockets: see the jobs in `tests/distribution`."""
    setter = torch.distributed.distributed_c10d._set_pg_timeout
    assert list(inspect.signature(setter).parameters) == ["timeout", "group"]


@checks("torch", "all_reduce once_arrived")
def functional_collectives_can_be_waited_for(torch, compat):
    """They too need a real group."""
    from torch.distributed import _functional_collectives as collectives

    assert list(inspect.signature(collectives.all_reduce).parameters)[1:3] == ["reduceOp", "group"]
    assert callable(collectives.AsyncCollectiveTensor.wait)
    assert compat.once_arrived(x := torch.ones(1)) is x


@checks("torch", "checkpoint_reader")
def a_checkpoints_reader_has_a_file_system(torch, compat):
    for folder in ("shards", "memory://shards"):
        reader = compat.checkpoint_reader(folder)
        assert str(reader.fs.concat_path(reader.path, "x")).endswith("x")


@checks("torch", "wrapper_subclass")
def a_tensor_can_have_a_shape_and_no_values(torch, compat):
    class Hollow(torch.Tensor):
        __torch_dispatch__ = classmethod(lambda *args, **kwargs: NotImplemented)

    assert compat.wrapper_subclass(Hollow, [2, 3], dtype=torch.int8).shape == (2, 3)


@checks("torch", "is_profiling")
def the_profiler_says_that_it_is_on(torch, compat):
    with torch.profiler.profile():
        assert compat.is_profiling()
    assert not compat.is_profiling()


@checks("torch", "hidden_from_old_dynamo")
def a_function_can_be_kept_from_dynamo(torch, compat):
    for hide in (compat.hidden_from_old_dynamo, torch._disable_dynamo):
        assert hide(lambda x: -x)(1) == -1


@checks("torch", "shut_down_workers")
def a_loader_can_end_its_workers(torch, compat):
    assert callable(torch.utils.data.dataloader._MultiProcessingDataLoaderIter._shutdown_workers)


@checks("torch", "RebindingModule")
def the_hooks_of_a_torch_module_are_called(torch, compat):
    calls, weight = [], torch.nn.Parameter(torch.ones(1))

    class Module(compat.RebindingModule):
        def _bind(self):
            calls.append(None)
            self._set_parameters({"weight": weight})

    for use in (
        lambda module: list(module.parameters()),
        lambda module: module.state_dict(),
        lambda module: module.load_state_dict({"0.weight": torch.ones(1)}),
        lambda module: module.cpu(),
    ):
        calls.clear()
        use(parent := torch.nn.Sequential(Module()))
        assert calls and parent[0].weight is weight


@pytest.mark.parametrize("case", CHECKS)
def test_an_entry_still_works(case):
    engine, names, check = CHECKS[case]
    try:
        cornu.set_backend(engine)
        check(importlib.import_module(engine), compat_of(engine))
    except Exception as error:
        error.add_note(
            f"{engine} {importlib.metadata.version(engine)} has changed something private that "
            f"cornu relies on. Adapt {', '.join(names)} in cornu/engines/{engine}/_compat.py."
        )
        raise


@pytest.mark.parametrize("name", ENGINES)
def test_every_entry_has_a_check(name):
    defined = set()
    for node in ast.parse(inspect.getsource(compat_of(name))).body:
        if isinstance(node, (ast.FunctionDef, ast.ClassDef)):
            defined.add(node.name)
        elif isinstance(node, ast.Assign):
            defined.add(node.targets[0].id)
    checked = {entry for engine, names, _ in CHECKS.values() if engine == name for entry in names}
    assert {entry for entry in defined if not entry.startswith("_")} == checked
