from tests.helpers import floats
from tests.layers.contract import (
    GAPS,
    SEQUENCES,
    STEPS,
    VECTORS,
    FromLibrary,
    Masked,
    custom_objects,
    make,
    rows,
    weight_options,
)

PADDED, GAPPED = Masked(SEQUENCES, STEPS), Masked(floats(5, 7, 4, seed=1), GAPS)
STATES = [floats(5, 3, seed=1), floats(5, 3, seed=2)]
GATES = {
    **weight_options("kernel", "recurrent", "bias"),
    "activation": "softsign",
    "recurrent_activation": "softmax",
    "unit_forget_bias": False,
    "dropout": 0.2,
    "recurrent_dropout": 0.3,
    "seed": 1,
}
LEAKY = FromLibrary(lambda lib, **options: custom_objects(lib)["Leaky"](3, **options))
CELL = FromLibrary(lambda lib, **options: lib.layers.LSTMCell(3, **options))

rows("LSTMCell", make(3, **GATES).on(VECTORS, STATES), make(3, use_bias=False).on(VECTORS, STATES))
rows(
    "LSTM",
    make(3, activity_regularizer="l2", **GATES).on(SEQUENCES),
    make(3, return_sequences=True, return_state=True).on(SEQUENCES, STATES, mask=GAPS),
    make(3, use_bias=False, go_backwards=True, return_sequences=True).on(
        Masked(SEQUENCES, GAPS | GAPS[:, ::-1])
    ),
    make(3, stateful=True, unroll=True).on(PADDED).but(fixed=True),
    make(3, return_sequences=True, zero_output_for_mask=True).on(SEQUENCES, mask=GAPS),
)
rows(
    "RNN",
    # Unless it is unrolled, Keras repeats the state instead of the output at masked steps.
    make(LEAKY, return_sequences=True, return_state=True, unroll=True).on(GAPPED).but(fixed=True),
    make(LEAKY, go_backwards=True, stateful=True).on(SEQUENCES).but(fixed=True),
    make(LEAKY).on(SEQUENCES, initial_state=STATES[0]),
    make(CELL, zero_output_for_mask=True).on(PADDED),
)

VALUES, KEYS, GRID = floats(5, 6, 3), floats(5, 6, 2), floats(5, 7, 2, 4)
SCORES = {"return_attention_scores": True}
rows(
    "MultiHeadAttention",
    make(2, 3, dropout=0.2, seed=1, **weight_options("kernel", "bias")).on(SEQUENCES, SEQUENCES),
    make(2, 3, 4, use_bias=False, output_shape=(2, 3)).on(SEQUENCES, VALUES, KEYS, **SCORES),
    make(2, 3, use_gate=True, activity_regularizer="l2").on(SEQUENCES, value=VALUES, key=KEYS),
    make(2, 3, sliding_window=2).on(SEQUENCES, SEQUENCES),
    make(2, 3, sliding_window=3).on(SEQUENCES, SEQUENCES, use_causal_mask=True, **SCORES),
    make(2, 3).on(SEQUENCES, GAPPED),
    # A query that sees nothing gathers zeros, which in Keras holds only if scores are asked for.
    make(2, 3).on(PADDED, PADDED, GAPPED, use_causal_mask=True, **SCORES),
    make(2, 3, output_shape=6).on(SEQUENCES, VALUES, attention_mask=floats(5, 7, 6) > -1),
    make(2, 3).on(GRID, GRID, **SCORES),
    make(2, 3, attention_axes=1).on(GRID, GRID, **SCORES),
    make(2, 3, attention_axes=(1, 2)).on(GRID, GRID, attention_mask=floats(5, 7, 2, 7, 2) > -1),
)
