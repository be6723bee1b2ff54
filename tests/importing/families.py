"""Small random models of transformers': `python -m tests.importing.families ENGINES NAME...`.

A name with a slash is a pretrained model. Each is compared at other sizes than its example's.
"""

import sys
import time

import torch

import cornu
from tests.importing.comparing import assert_same

_TEXT = {"vocab_size": 50, "hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 4}
_TEXT |= {"intermediate_size": 24, "pad_token_id": 0}
_GROUPED = _TEXT | {"num_key_value_heads": 2, "head_dim": 4}
_BOTH_WAYS = {"vocab_size": 50, "d_model": 16, "encoder_layers": 1, "decoder_layers": 1}
_BOTH_WAYS |= {
    f"{side}_{key}": n
    for side in ("encoder", "decoder")
    for key, n in (("attention_heads", 2), ("ffn_dim", 8))
}
_IMAGE = {
    "hidden_size": 16,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "intermediate_size": 8,
    "image_size": 32,
    "patch_size": 8,
}
_AUDIO = _TEXT | {
    "conv_dim": (8, 8),
    "conv_stride": (5, 2),
    "conv_kernel": (10, 3),
    "num_conv_pos_embeddings": 4,
}
_AUDIO |= {"num_conv_pos_embedding_groups": 2, "layerdrop": 0.0, "mask_time_prob": 0.0}
SMALL = {
    **dict.fromkeys("albert bert deberta-v2 electra mpnet roberta roformer".split(), _TEXT),
    **dict.fromkeys("bloom falcon gpt2 gpt_neox phi".split(), _TEXT),
    **dict.fromkeys("gemma2 llama mistral qwen2 qwen3".split(), _GROUPED),
    **dict.fromkeys("bart pegasus".split(), _BOTH_WAYS),
    **dict.fromkeys("deit dinov2".split(), _IMAGE),
    **dict.fromkeys("hubert wav2vec2".split(), _AUDIO),
    "convnext": {"hidden_sizes": [4, 8], "depths": [1, 1], "num_stages": 2},
    "mobilenet_v2": {"depth_multiplier": 0.1, "image_size": 32},
    "opt": _TEXT | {"ffn_dim": 8, "word_embed_proj_dim": 16},
    "regnet": {"hidden_sizes": [8, 8], "depths": [1, 1], "embedding_size": 4, "groups_width": 4},
    "segformer": {"hidden_sizes": [4, 8, 10, 16], "depths": [1] * 4},
    "swin": {
        "embed_dim": 4,
        "depths": [2, 1],
        "num_heads": [1, 2],
        "window_size": 4,
        "image_size": 32,
    },
}
PRETRAINED = (
    "distilbert/distilbert-base-uncased",
    "google/vit-base-patch16-224",
    "microsoft/resnet-50",
    "openai/whisper-tiny",
    "google-t5/t5-small",
    "HuggingFaceTB/SmolLM2-135M-Instruct",
)


def load(name):
    import transformers

    torch.manual_seed(0)
    if "/" not in name:
        return transformers.AutoModel.from_config(
            transformers.AutoConfig.for_model(name, **SMALL[name])
        )
    kind = transformers.AutoModelForCausalLM if "SmolLM" in name else transformers.AutoModel
    return kind.from_pretrained(name, dtype=torch.float32)


def example(module, batch, length):
    config, first = module.config, module.main_input_name
    ids, found = torch.randint(3, 50, (batch, length)), {}
    if first == "input_ids":
        found = {
            first: ids,
            "attention_mask": (torch.arange(length) < length - torch.arange(batch)[:, None]).long(),
        }
    elif first == "pixel_values":
        found[first] = (
            torch.randn(batch, 3, *[getattr(config, "image_size", 0) or 16 * length] * 2)
            if config.model_type in ("vit", "deit", "swin", "mobilenet_v2")
            else torch.randn(batch, 3, *[32 * (length // 3)] * 2)
        )
    else:
        found[first] = torch.randn(
            batch, *(80, 3000) if first == "input_features" else [40 * length]
        )
    if config.is_encoder_decoder:
        found["decoder_input_ids"] = ids[:, 2:].clone()
    return found | ({"use_cache": False} if hasattr(config, "use_cache") else {})


def check(name, engines):
    module, start = load(name), time.perf_counter()
    with cornu.use_backend(engines[0]):
        if name == "swin":  # with free sizes of images, torch traces it for minutes
            free = {"pixel_values": {0: torch.export.Dim.AUTO}}
            model = cornu.from_torch(module, (), example(module, 2, 7), free)
        else:
            model = cornu.from_torch(module, (), example(module, 1, 7))
    print(f"{name}: imported in {time.perf_counter() - start:.0f} s", flush=True)
    for engine in engines:
        with cornu.use_backend(engine):
            assert_same(model, module, (), example(module, 3, 10), tolerance=1e-3)
    return model, module


if __name__ == "__main__":
    for name in sys.argv[2:]:
        check(name, sys.argv[1].split(","))
