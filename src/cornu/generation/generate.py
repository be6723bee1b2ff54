"""`cornu.generate`."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from cornu.common import errors
from cornu.core.conversion import is_array, to_numpy
from cornu.generation.choice import decoder_for, longest_text
from cornu.generation.decoders import FullDecoder
from cornu.generation.sampling import Sampler
from cornu.layers import Layer
from cornu.random.seeds import fresh_seed

# The most new tokens to make room for at once. Attention reads all of the cache, used or not.
_STRETCH = 2048


def generate(
    model: Layer,
    prompt_ids: Any,
    max_new_tokens: int,
    *,
    temperature: float | None = None,
    top_k: int | None = None,
    top_p: float | None = None,
    stop_tokens: int | Iterable[int] = (),
    seed: int | None = None,
    stream: bool = False,
) -> Any:
    """Continue a prompt with a causal language model, one token at a time.

    The model needs no code for this. Causal attention, causal convolutions and recurrent layers
    keep what they need of earlier tokens in a cache, so that each step computes only the new one.
    If a layer mixes or counts positions in a way of its own, the model runs on the whole text for
    each token instead, and a warning names the layer. `Layer.cached_call` cures that.

    The model is compiled if its `jit_compile` says so, as in `predict`; on torch, "auto" records
    the step without Inductor. It keeps the programs and their cache for the next call. A new batch
    size needs new ones, and so does a text that outgrows the cache, which has room for 128 tokens,
    or 256, 512 and so on.

    Args:
        model: Maps token ids of shape `(batch, length)` to logits or probabilities of shape
            `(batch, length, words)`, in which each position predicts the next token.
        prompt_ids: A list or array of token ids, or a batch of those, without padding. Their
            lengths may differ.
        max_new_tokens: The most tokens to add to each prompt.
        temperature: What the logits are divided by before sampling, so less is more predictable.
            0 always takes the likeliest token. None means 0, or 1 with `top_k` or `top_p`.
        top_k: If given, sample only among this many of the likeliest tokens.
        top_p: If given, sample only among the fewest likeliest tokens that have this probability
            together (nucleus sampling). It applies after `temperature` and `top_k`.
        stop_tokens: A token, or several, that end a text. They are not returned.
        seed: Makes the sampling repeatable. None follows `utils.set_random_seed`.
        stream: Whether to give an iterator, which yields each token as soon as it is known. For a
            batch it yields a list with one for each prompt, or None where a text has ended.

    Returns:
        The new tokens, without the prompt: a list of ints, or for a batch a list of those.

    Example:
        >>> counter = cornu.initializers.Constant(np.roll(np.eye(10), 1, axis=1))
        >>> model = cornu.Sequential([cornu.layers.Embedding(10, 10, counter)])
        >>> cornu.generate(model, [1, 2], max_new_tokens=3)
        [3, 4, 5]
        >>> cornu.generate(model, [[1, 2], [6]], max_new_tokens=3, stop_tokens=9)
        [[3, 4, 5], [7, 8]]
    """
    if not isinstance(model, Layer):
        raise TypeError(f"`generate` needs a cornu model, not a {type(model).__name__}.")
    prompts, is_batch = _prompts(prompt_ids)
    count = errors.whole_number("max_new_tokens", max_new_tokens, least=0)
    if temperature is None:
        temperature = 0.0 if top_k is top_p is None else 1.0
    sampler = Sampler(temperature, top_k, top_p)
    several = stop_tokens if isinstance(stop_tokens, Iterable) else [stop_tokens]
    stops = {errors.whole_number("stop_tokens", token, least=0) for token in several}
    seed = fresh_seed() if seed is None else errors.whole_number("seed", seed, least=0)
    if not all(layer.built for layer in model._all_layers()):
        FullDecoder(model)([prompts[0][:1]])
    _check_room(model, max(map(len, prompts)), count)
    steps = _steps(model, prompts, count, sampler, stops, seed)
    if stream:
        return steps if is_batch else (token for (token,) in steps)
    found = list(steps)
    texts = [[step[row] for step in found if step[row] is not None] for row in range(len(prompts))]
    return texts if is_batch else texts[0]


def _prompts(given: Any) -> tuple[list[list[int]], bool]:
    """Give lists of ids, and whether they came as a batch."""

    def plain(x: Any) -> Any:
        return to_numpy(x).tolist() if is_array(x) else x

    items = [plain(x) for x in given] if isinstance(given := plain(given), (list, tuple)) else []
    is_batch = bool(items) and isinstance(items[0], (list, tuple))
    prompts = [np.asarray(row) for row in (items if is_batch else [items])]
    if not all(x.ndim == 1 and x.size and x.dtype.kind in "iu" for x in prompts):
        raise ValueError(
            "`prompt_ids` must be a list of one or more integers, or a list of such lists, but is "
            f"{given!r:.80}. Text goes through a tokenizer first."
        )
    if (least := min(x.min() for x in prompts)) < 0:
        raise ValueError(f"`prompt_ids` has the id {least}. Leave out any padding.")
    return [x.tolist() for x in prompts], is_batch


def _check_room(model: Layer, prompt: int, count: int) -> None:
    # The model never sees the last new token.
    if (limit := longest_text(model)) is not None and prompt + count - 1 > limit:
        raise ValueError(
            f"'{model.name}' takes at most {limit} tokens, too few to add {count} to a prompt of "
            f"{prompt}. Lower `max_new_tokens`, or pass only the end of the prompt."
        )


def _steps(
    model: Layer, texts: list[list[int]], count: int, sampler: Sampler, stops: set[int], seed: int
) -> Iterator[list[int | None]]:
    # A generator for each row, so that its text does not depend on when the others end.
    going = dict(enumerate(np.random.default_rng(seed).spawn(len(texts))))
    for done in range(0, count, _STRETCH):
        stretch = min(count - done, _STRETCH)
        with decoder_for(model, len(texts), max(map(len, texts)) + stretch) as decoder:
            for _ in range(stretch):
                logits = decoder(texts)
                tokens = {row: sampler(logits[row], rng) for row, rng in going.items()}
                going = {row: rng for row, rng in going.items() if tokens[row] not in stops}
                if not going:
                    return
                for row in going:
                    texts[row].append(tokens[row])
                yield [tokens[row] if row in going else None for row in range(len(texts))]
