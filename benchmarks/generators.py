"""One way to generate text, in a process of its own: `python -m benchmarks.generators NAME ...`.

For each line "prompt new" on its input, it prints the seconds for one token and for all of them.
"""

import json
import os
import sys
import time
import warnings

import numpy as np

from benchmarks.memory import mebibytes

FIRST_ID = 100


def _ids(count):
    return np.arange(FIRST_ID, FIRST_ID + count)[None]


# Each imports its libraries, yields, and then loads the model and yields `run(prompt, new, total)`.


def floor(model, folder):
    import huggingface_hub
    import safetensors.torch
    import torch

    yield
    stored = safetensors.torch.load_file(
        huggingface_hub.hf_hub_download(model, "model.safetensors")
    )
    weights = [x.to(torch.float32, copy=True) for x in stored.values() if x.ndim < 3]
    del stored
    weights = torch.cat([x.flatten() for x in weights])
    yield lambda prompt, new, total: [weights.sum() for _ in range(new)] and None


def ctranslate2(model, folder, compute_type):
    sys.modules["torch"] = sys.modules["transformers"] = None  # which only its converter needs
    import ctranslate2

    yield
    threads = len(os.sched_getaffinity(0))
    generator = ctranslate2.Generator(folder, compute_type=compute_type, intra_threads=threads)
    with open(f"{folder}/vocabulary.json", "rb") as file:
        words = json.load(file)

    def run(prompt, new, total):
        (result,) = generator.generate_batch(
            [words[FIRST_ID : FIRST_ID + prompt]],
            max_length=new,
            end_token=[],
            include_prompt_in_result=False,
        )
        return result.sequences_ids[0]

    yield run


def transformers(model, folder):
    import torch
    from transformers import AutoModelForCausalLM

    yield
    loaded = AutoModelForCausalLM.from_pretrained(model, dtype=torch.float32)

    def run(prompt, new, total):
        ids, options = torch.tensor(_ids(prompt)), {"do_sample": False, "pad_token_id": 0}
        options |= {"attention_mask": torch.ones_like(ids), "eos_token_id": []}
        return loaded.generate(ids, max_new_tokens=new, **options)[0, prompt:].tolist()

    yield run


def hub(model, folder, library, engine, variant=None):
    os.environ["KERAS_BACKEND"] = os.environ["CORNU_BACKEND"] = engine
    if library == "cornu":
        import cornu

        cornu.install_as_keras()
    import keras
    import keras_hub

    keras.ops.ones(1)
    yield
    loaded = keras_hub.models.CausalLM.from_preset(
        f"hf://{model}", dtype="float32", preprocessor=None
    )
    if variant in ("int8", "int4"):
        loaded.quantize(variant, verbose=False)
    loaded.compile(sampler="greedy", jit_compile=variant == "jit" or "auto")

    # Its first pass covers all places, filled or not. So for fewer tokens the prompt grows.
    def run(prompt, new, total):
        mask = np.arange(total)[None] < total - new
        inputs = {"token_ids": np.int32(_ids(total)), "padding_mask": mask}
        return loaded.generate(inputs, stop_token_ids=None)["token_ids"][0, -new:].tolist()

    yield run


def generate(model, folder, engine):
    import cornu
    from examples.llama import llama

    cornu.set_backend(engine)
    cornu.ops.ones(1)
    yield
    made = llama(49152, 576, 30, 9, 3)
    yield lambda prompt, new, total: cornu.generate(made, _ids(prompt)[0], new) and None


def serve(model, folder, name, *options):
    warnings.simplefilter("ignore")
    sys.modules["tensorflow"] = None  # KerasHub would import it, and needs it here for nothing
    steps = globals()[name](model, folder, *options)
    next(steps)
    imports, run = mebibytes("VmRSS"), next(steps)
    for line in sys.stdin:
        (prompt, new), found = map(int, line.split()), {}
        for key, count in (("first", 1), ("all", new)):
            start = time.perf_counter()
            found["tokens"] = run(prompt, count, prompt + new)
            found[key] = time.perf_counter() - start
        found |= {"peak": mebibytes("VmHWM"), "held": mebibytes("VmRSS") - imports}
        print(json.dumps(found), flush=True)


if __name__ == "__main__":
    serve(*sys.argv[1:])
