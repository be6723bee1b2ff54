"""Logs reach callbacks as plain numbers, however they are read."""

import copy
import json
import pickle

import pytest

from cornu import callbacks, ops
from cornu.callbacks.callback_list import LazyLogs


@pytest.mark.parametrize(
    "read",
    [
        dict,
        copy.copy,
        copy.deepcopy,
        lambda logs: {**logs},
        lambda logs: {} | logs,
        lambda logs: {"loss": logs.get("loss")},
        lambda logs: json.loads(json.dumps(logs)),
        lambda logs: pickle.loads(pickle.dumps(logs)),
    ],
)
def test_logs_are_floats(engine, read):
    plain = read(LazyLogs(loss=ops.convert_to_tensor(0.5)))
    assert plain == {"loss": 0.5} and type(plain["loss"]) is float


def test_callbacks_share_their_logs_in_order():
    adder = callbacks.LambdaCallback(on_epoch_end=lambda epoch, logs: logs.update(twice=2 * epoch))
    hooks = callbacks.CallbackList([adder], add_history=True)
    hooks.on_epoch_end(3, {"loss": 1.0})
    hooks.on_epoch_end(epoch=4)
    assert hooks.callbacks[-1].history == {"loss": [1.0], "twice": [6, 8]}
