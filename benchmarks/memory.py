"""How much memory a training step adds, for long attention, LoRA and a wide last layer.

Each case runs in a process of its own. The figure is its peak during two steps, less what it holds
once the model and the optimizer's state exist. It includes compiling.
"""

import os
import subprocess
import sys

import numpy as np

ATTENTION = {
    "causal attention": {},
    "causal attention, padded": {"mask_zero": True},
    "causal attention, window of 512": {"sliding_window": 512},
    "causal attention, dropout": {"dropout": 0.1},
}
LORA = {f"LoRA on {mode}": mode for mode in ("float32", "int8", "int4")}
CASES = (*ATTENTION, *LORA, "Dense(65536) and cross-entropy")


def attention(keras, mask_zero=False, **options):
    tokens = keras.Input((8192,), dtype="int32")
    x = keras.layers.Embedding(100, 64, mask_zero=mask_zero)(tokens)
    y = keras.layers.MultiHeadAttention(4, 16, **options)(x, x, use_causal_mask=True)
    return (
        keras.Model(tokens, y),
        "mse",
        np.ones((1, 8192), "int32"),
        np.zeros((1, 8192, 64), "float32"),
    )


def wide_head(keras):
    model = keras.Sequential([keras.Input((1024, 256)), keras.layers.Dense(65536)])
    rng, loss = (
        np.random.default_rng(0),
        keras.losses.SparseCategoricalCrossentropy(from_logits=True),
    )
    return (
        model,
        loss,
        rng.standard_normal((4, 1024, 256), "float32"),
        rng.integers(0, 65536, (4, 1024)),
    )


def lora(keras, mode):
    """The frozen weights take 512 MiB in float32."""
    stack = [keras.layers.Dense(2048, "tanh") for _ in range(32)]
    model = keras.Sequential([keras.Input((2048,)), *stack])
    if mode != "float32":
        model.quantize(mode, verbose=False)
    for layer in stack:
        layer.enable_lora(4)
    return model, "mse", *np.ones((2, 64, 2048), "float32")


def mebibytes(field):
    with open("/proc/self/status") as status:
        return next(int(line.split()[1]) for line in status if line.startswith(field)) / 1024


def measure(library, case):
    keras = __import__(library)
    if case in ATTENTION:
        model, loss, x, y = attention(keras, **ATTENTION[case])
    else:
        model, loss, x, y = lora(keras, LORA[case]) if case in LORA else wide_head(keras)
    model.compile(keras.optimizers.Adam(), loss)
    model.optimizer.build(model.trainable_variables)
    for variable in (*model.variables, *model.optimizer.variables):
        variable.assign(variable + 0)  # so that its pages are in use
    with open("/proc/self/clear_refs", "w") as file:
        file.write("5")  # starts the peak afresh
    before = mebibytes("VmRSS")
    for _ in range(2):
        model.train_on_batch(x, y)
    print(round(mebibytes("VmHWM") - before))


def run(engines, libraries):
    print("\n| MiB that a step adds | Who |", " | ".join(engines), "|")
    print("| --- " * (2 + len(engines)) + "|")
    for case in CASES:
        for library in libraries if case in (CASES[0], CASES[-1]) else ["cornu"]:
            cells = []
            for engine in engines:
                environment = {**os.environ, "KERAS_BACKEND": engine, "CORNU_BACKEND": engine}
                environment |= {"CUDA_VISIBLE_DEVICES": "", "TF_CPP_MIN_LOG_LEVEL": "3"}
                command = [sys.executable, "-m", "benchmarks.memory", library, case]
                done = subprocess.run(command, env=environment, text=True, capture_output=True)
                cells.append(done.stdout.strip() or done.stderr.strip().splitlines()[-1])
            print(f"| {case} | {library} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    measure(*sys.argv[1:])
