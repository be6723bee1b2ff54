"""A small Llama-style language model, which learns to add, and then writes sums of its own.

It has RMS normalisation, rotary positions, grouped-query attention, SwiGLU and tied embeddings.
Nothing in it is written for generation: `cornu.generate` finds what to cache.

CORNU_BACKEND=jax python examples/llama.py
"""

import numpy as np

import cornu
from cornu import layers, ops

WORDS = "zero one two three four five six seven eight nine".split()
SUMS = [f"{WORDS[a]} plus {WORDS[b]} is {WORDS[a + b]}." for a in range(10) for b in range(10 - a)]
LETTERS = sorted(set("\n".join(SUMS)))


def encode(text):
    return [LETTERS.index(letter) for letter in text]


def decode(tokens):
    return "".join(LETTERS[token] for token in tokens)


class Block(cornu.Layer):
    def __init__(self, width, heads, key_heads, **kwargs):
        super().__init__(**kwargs)
        self.norms = [layers.RMSNormalization(), layers.RMSNormalization()]
        self.query, self.key, self.value = (
            layers.EinsumDense("btf,fhd->bthd", (None, count, width // heads))
            for count in (heads, key_heads, key_heads)
        )
        self.rotary = layers.RotaryEmbedding()
        self.mix = layers.EinsumDense("bthd,hdf->btf", (None, width))
        self.gate = layers.Dense(3 * width, "silu", use_bias=False)
        self.up = layers.Dense(3 * width, use_bias=False)
        self.down = layers.Dense(width, use_bias=False)

    def call(self, x):
        y = self.norms[0](x)
        query, key = self.rotary(self.query(y)), self.rotary(self.key(y))
        x = x + self.mix(ops.dot_product_attention(query, key, self.value(y), is_causal=True))
        y = self.norms[1](x)
        return x + self.down(self.gate(y) * self.up(y))


def llama(words, width=64, blocks=2, heads=4, key_heads=2):
    tokens = cornu.Input((None,), dtype="int32")
    embedding = layers.ReversibleEmbedding(words, width)
    x = embedding(tokens)
    for _ in range(blocks):
        x = Block(width, heads, key_heads)(x)
    return cornu.Model(tokens, embedding(layers.RMSNormalization()(x), reverse=True))


def train(epochs=300, verbose=0):
    cornu.utils.set_random_seed(0)
    rows = np.array([encode(f"\n{line}".ljust(28, "\n")) for line in SUMS])
    model = llama(len(LETTERS))
    rate = cornu.optimizers.schedules.CosineDecay(5e-3, epochs)
    loss = cornu.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(cornu.optimizers.Adam(rate), loss)
    model.fit(
        rows[:, :-1], rows[:, 1:], len(rows), epochs, verbose
    )  # each letter predicts the next
    return model


def complete(model, prompts, **options):
    prompt_ids = [encode(f"\n{prompt}") for prompt in prompts]
    new = cornu.generate(model, prompt_ids, 27, stop_tokens=encode("\n"), **options)
    return [prompt + decode(tokens) for prompt, tokens in zip(prompts, new, strict=True)]


if __name__ == "__main__":
    model = train()
    print(*complete(model, ["two plus two is", "three plus five is"]), sep="\n")
    print(*complete(model, [""] * 5, top_p=0.9, seed=0), sep="\n")
