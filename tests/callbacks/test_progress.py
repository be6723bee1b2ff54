"""What `fit`, `evaluate` and `predict` print, in a terminal and in a log file."""

import re
import sys

import pytest

import cornu
from tests.helpers import floats

X = floats(6, 2)
TIMES = r" - \d+[mu]?s - \d+[mu]?s/step"
LOSS = r" - loss: \d+\.\d{4}"


@pytest.fixture
def model():
    cornu.set_backend("torch")
    model = cornu.Sequential([cornu.layers.Dense(2)])
    model.compile("sgd", "mse")
    return model


@pytest.mark.parametrize(("verbose", "bar"), [("auto", r" \[={20}\]"), (2, "")])
def test_a_log_file_gets_one_line_for_each_pass(model, capsys, verbose, bar):
    model.fit(X, X, 2, 2, verbose, validation_data=(X, X))
    model.evaluate(X, X, 2, verbose)
    model.predict(X, 2, verbose)
    line = f"3/3{bar}{TIMES}"
    epoch = rf"Epoch [12]/2\n{line}{LOSS} - val_loss: \d+\.\d{{4}}\n"
    assert re.fullmatch(rf"({epoch}){{2}}{line}{LOSS}\n{line}\n", capsys.readouterr().out)


def test_a_terminal_is_redrawn_within_its_width(model, capsys, monkeypatch):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    monkeypatch.setenv("COLUMNS", "40")
    loss = model.fit(X, X, 2).history["loss"][0]
    _, first, *_, last = capsys.readouterr().out.split("\r")
    assert first.startswith("1/3 [======  ") and len(first) == 39
    assert last.startswith("3/3") and last.endswith(f"loss: {loss:.4f}\n")


def test_silence(model, capsys):
    model.fit(X, X, epochs=2, verbose=0, callbacks=[cornu.callbacks.ProgbarLogger()])
    assert capsys.readouterr().out == ""


def test_a_bar_averages_all_but_stateful_values(capsys):
    bar = cornu.utils.Progbar(4, stateful_metrics=["last"], unit_name="file")
    bar.add(3, [("mean", 1.0), ("last", 1.0)])
    bar.add(1, [("mean", 5.0), ("last", 5.0)])
    assert capsys.readouterr().out.endswith("/file - mean: 2.0000 - last: 5.0000\n")


def test_a_notebook_is_redrawn_in_full(model, capsys, monkeypatch):
    monkeypatch.setitem(sys.modules, "ipykernel", sys)
    monkeypatch.setenv("COLUMNS", "20")
    model.fit(X, X, 2)
    _, first, *_, last = capsys.readouterr().out.split("\r")
    assert re.fullmatch(rf"1/3 \[=+ +\] - \d+[mu]?s left - \d+[mu]?s/step{LOSS}", first)
    assert len(last) >= len(first) and last.count("\n") == 1


def test_a_log_file_hears_of_a_long_epoch_with_its_rate_and_the_time_left(capsys, monkeypatch):
    clock = [0.0]
    monkeypatch.setattr("cornu.callbacks.progress.time.monotonic", lambda: clock[0])
    bar = cornu.utils.Progbar(10, width=10)
    for clock[0] in (100.0, 110.0, 120.0, 130.0):  # the first step compiles
        bar.add(1)
    assert capsys.readouterr().out.splitlines()[1:] == [
        " 4/10 [====      ] - 01:00 left - 10s/step"
    ]


def test_a_generators_length_shows_once_it_is_known(model, capsys):
    model.fit(iter([(X, X)] * 3))
    assert re.fullmatch(rf"3/3 \[={{20}}\]{TIMES}{LOSS}\n", capsys.readouterr().out)
