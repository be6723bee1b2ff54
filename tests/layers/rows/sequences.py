import numpy as np

from tests.helpers import floats, integers
from tests.layers.contract import (
    GAPS,
    SEQUENCES,
    STEPS,
    VECTORS,
    FromLibrary,
    Masked,
    custom_objects,
    inner,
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
CELL, STACK = inner("LSTMCell", 3), [inner("GRUCell", 3), inner("LSTMCell", 2)]
TWO_GATES = {name: value for name, value in GATES.items() if name != "unit_forget_bias"}
NO_GATES = {name: value for name, value in TWO_GATES.items() if name != "recurrent_activation"}
ALL = {"return_sequences": True, "return_state": True}
BOTH_WAYS = Masked(SEQUENCES, GAPS | GAPS[:, ::-1])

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
    make(3, use_cudnn=False).on(SEQUENCES),
)
for name, options, *others in (
    ("SimpleRNN", NO_GATES, {}, {}),
    ("GRU", TWO_GATES, {"reset_after": False}, {"use_cudnn": False}),
):
    rows(
        f"{name}Cell",
        make(3, **options).on(VECTORS, STATES[:1]),
        make(3, use_bias=False, **others[0]).on(VECTORS, STATES[0]),
    )
    rows(
        name,
        # Keras' SimpleRNN drops this regularizer; see test_recurrent.py.
        make(3, activity_regularizer="l2" if name == "GRU" else "L1L2", **options).on(SEQUENCES),
        make(3, **ALL, **others[0]).on(SEQUENCES, STATES[0], mask=GAPS),
        make(3, use_bias=False, go_backwards=True, return_sequences=True, **others[1]).on(
            BOTH_WAYS
        ),
        make(3, stateful=True, unroll=True).on(PADDED).but(fixed=True),
        make(3, **ALL).on(SEQUENCES),
    )
rows("StackedRNNCells", make(STACK).on(VECTORS, [STATES[:1], [floats(5, 2), floats(5, 2, seed=1)]]))
rows(
    "Bidirectional",
    make(inner("LSTM", 3)).on(PADDED),
    make(inner("GRU", 3, **ALL), "sum").on(SEQUENCES, STATES, mask=GAPS),
    make(inner("SimpleRNN", 3, return_sequences=True), None).on(SEQUENCES),
    make(inner("LSTM", 3, stateful=True), "ave").on(SEQUENCES).but(fixed=True),
    make(inner("GRU", 3), "mul", backward_layer=inner("LSTM", 3, go_backwards=True)).on(SEQUENCES),
    make(inner("SimpleRNN", 2, use_bias=False), weights=[floats(4, 2), floats(2, 2)] * 2).on(
        SEQUENCES
    ),
)
for rank in (1, 2, 3):
    video = floats(5, 7, *(4, 3, 3)[:rank], 2)
    rows(
        f"ConvLSTM{rank}D",
        make(2, 2, activity_regularizer="l2", **GATES).on(video),
        make(2, 3, 2, "same", use_bias=False, go_backwards=True, **ALL).on(video),
        # Keras takes a mask here only if the loop is unrolled.
        make(2, 2, return_sequences=True, unroll=True).on(video, mask=GAPS).but(fixed=True),
        make(3, 2, data_format="channels_first", dilation_rate=2, stateful=True)
        .on(np.moveaxis(video, -1, 2))
        .but(fixed=True),
    )
rows(
    "TimeDistributed",
    make(inner("Dense", 3)).on(PADDED),
    make(inner("Conv1D", 3, 2)).on(floats(5, 7, 6, 4)),
    make(inner("GRU", 3)).on(floats(5, 7, 6, 4)),
    make(inner("Embedding", 4, 3)).on(integers(5, 7, 2)),
)
rows(
    "RNN",
    # Unless it is unrolled, Keras repeats the state instead of the output at masked steps.
    make(LEAKY, return_sequences=True, return_state=True, unroll=True).on(GAPPED).but(fixed=True),
    make(LEAKY, go_backwards=True, stateful=True).on(SEQUENCES).but(fixed=True),
    make(LEAKY).on(SEQUENCES, initial_state=STATES[0]),
    make(CELL, zero_output_for_mask=True).on(PADDED),
    make(STACK, **ALL).on(SEQUENCES),
    make(STACK, unroll=True).on(PADDED).but(fixed=True),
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
    make(2, 3, flash_attention=False).on(SEQUENCES, VALUES),
    make(2, 3).on(GRID, GRID, **SCORES),
    make(2, 3, attention_axes=1).on(GRID, GRID, **SCORES),
    make(2, 3, attention_axes=(1, 2)).on(GRID, GRID, attention_mask=floats(5, 7, 2, 7, 2) > -1),
)
rows(
    "GroupedQueryAttention",
    make(3, 4, 2, 0.2, seed=1, **weight_options("kernel", "bias")).on(SEQUENCES, floats(5, 6, 4)),
    # Keras counts the output's penalty twice here; see test_behaviour.py.
    make(3, 2, 1, use_bias=False, use_gate=True, activity_regularizer="L1L2").on(
        SEQUENCES, floats(5, 6, 4), KEYS, **SCORES
    ),
    make(3, 4, 2, sliding_window=3, flash_attention=False).on(
        SEQUENCES, SEQUENCES, use_causal_mask=True
    ),
    make(3, 2, 2).on(SEQUENCES, GAPPED),
    make(3, 4, 2).on(SEQUENCES, floats(5, 6, 4), attention_mask=floats(5, 7, 6) > -1),
)
for name, options in (
    ("Attention", {"use_scale": True, "score_mode": "concat"}),
    ("AdditiveAttention", {"use_scale": False}),
):
    rows(
        name,
        make(dropout=0.2, seed=1).on([SEQUENCES, floats(5, 6, 4)]),
        make(**options).on([SEQUENCES, VALUES, floats(5, 6, 4)], **SCORES),
        make(True).on([PADDED, GAPPED]),
        make().on([SEQUENCES, PADDED], use_causal_mask=True, **SCORES),
    )
