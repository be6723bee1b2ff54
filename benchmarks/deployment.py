"""Inference: ONNX beside torch's own export, and OpenVINO beside a converted torch model."""

import logging
import os
import statistics
import tempfile
import time
import warnings

from benchmarks.workloads import WORKLOADS


def race(ours, theirs, rounds):
    """Give the median of the rounds' ratios, and our last time."""

    def seconds(fn):
        time.sleep(0.2)  # lets the other's threads stop spinning
        fn()
        start, count = time.perf_counter(), 0
        while time.perf_counter() - start < 0.3:
            fn()
            count += 1
        return (time.perf_counter() - start) / count

    pairs = [(seconds(ours), seconds(theirs)) for _ in range(rounds)]
    return statistics.median(a / b for a, b in pairs), pairs[-1][0]


def in_onnxruntime(name, model, module, x, folder, rounds):
    import onnxruntime
    import torch

    paths = [os.path.join(folder, f"{name}-{who}.onnx") for who in ("cornu", "torch")]
    model.export(paths[0], format="onnx")
    free = ({0: torch.export.Dim.AUTO},)
    torch.onnx.export(module, (torch.from_numpy(x),), paths[1], dynamic_shapes=free, verbose=False)

    def runner(path):
        session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
        given = {session.get_inputs()[0].name: x}
        return lambda: session.run(None, given)

    return race(*map(runner, paths), rounds)


def in_int8(folder, rounds):
    """cornu's int8 files of an MLP, beside what onnxruntime's quantiser makes of its float file."""
    import numpy as np
    import onnxruntime
    from onnxruntime import quantization

    import cornu

    def exported(name, config=None, **options):
        cornu.utils.set_random_seed(0)
        stack = [cornu.layers.Dense(1024, "relu") for _ in range(4)]
        model = cornu.Sequential([cornu.Input((1024,), name="x"), *stack])
        if name != "floats":
            model.quantize("int8", config=config, verbose=False)
        model.export(path := os.path.join(folder, f"{name}.onnx"), format="onnx", **options)
        return path

    def runner(path, x):
        session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
        return lambda: session.run(None, {"x": x})

    floats, rivals = exported("floats"), [os.path.join(folder, f"{at}.onnx") for at in range(2)]
    for rival, per_channel in zip(rivals, (True, False), strict=True):
        quantization.quantize_dynamic(floats, rival, per_channel=per_channel)
    files = {
        "int8": exported("weights"),
        "int8, quantize_inputs=True": exported("dynamic", quantize_inputs=True),
        "Int8QuantizationConfig()": exported("both", cornu.quantizers.Int8QuantizationConfig()),
    }
    print("\nint8 in onnxruntime: time as a share of its own quantiser's, for 1, 32 and 512 rows")
    print(f"{'':28} per_channel=True  per_channel=False")
    for name, path in files.items():
        batches = [np.random.default_rng(0).standard_normal((n, 1024), "f") for n in (1, 32, 512)]
        ratios = [
            race(runner(path, x), runner(rival, x), rounds)[0] for rival in rivals for x in batches
        ]
        print(f"{name:28}", *(f"{ratio:5.2f}" for ratio in ratios), flush=True)


def in_openvino(model, module, data, batch, rounds):
    import numpy as np
    import openvino
    import torch

    import cornu

    converted = openvino.convert_model(
        module, example_input=torch.from_numpy(data[:batch]), input=[-1, *data.shape[1:]]
    )
    compiled = openvino.Core().compile_model(converted, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})

    def theirs():
        batches = (data[at : at + batch] for at in range(0, len(data), batch))
        return np.concatenate([compiled(x, share_inputs=True)[0] for x in batches])

    with cornu.use_backend("openvino"):
        ratio, seconds = race(lambda: model.predict(data, batch, verbose=0), theirs, rounds)
    return ratio, seconds * batch / len(data)


def run(rounds):
    import cornu
    from benchmarks import by_hand_torch

    warnings.simplefilter("ignore")
    logging.disable()
    cornu.set_backend("openvino")  # first, so that OpenVINO is imported without its reporting
    print("\nInference: time as a share of that of torch's network, and ms for a batch")
    with tempfile.TemporaryDirectory() as folder:
        for name in ("mlp", "convnet", "transformer", "lstm"):
            work, module = WORKLOADS[name], by_hand_torch.MODELS[name]().eval()
            model, (data, _) = work.model(cornu), work.data(work.steps)
            results = {
                "onnxruntime": in_onnxruntime(
                    name, model, module, data[: work.batch], folder, rounds
                ),
                "OpenVINO": in_openvino(model, module, data, work.batch, rounds),
            }
            for runtime, (ratio, seconds) in results.items():
                print(f"{name:13}{runtime:13}{ratio:5.2f} {seconds * 1e3:7.2f} ms", flush=True)
        in_int8(folder, rounds)
