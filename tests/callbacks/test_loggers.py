"""What a run leaves for people to look at, read back as their tools would."""

import csv
import http.server
import io
import json
import threading
import urllib.parse

import numpy as np
import pytest

import cornu
from cornu import callbacks, layers
from tests.data.sources import X, Y, classifier
from tests.helpers import assert_close, integers
from tests.processes import run_python


def fitted(*hooks, **options):
    options = {"epochs": 2, "validation_data": (X, Y), "verbose": 0} | options
    return classifier().fit(X, Y, 5, callbacks=hooks, **options)


def rows(path, **options):
    with open(path, newline="", encoding="utf-8-sig") as file:
        return list(csv.DictReader(file, **options))


def test_a_csv_file_has_every_column_and_row(training_engine, tmp_path):
    path = tmp_path / "logs/run.csv"
    history = fitted(callbacks.CSVLogger(path, ";"), epochs=3, validation_freq=2).history
    table = rows(path, delimiter=";")
    assert [float(row["loss"]) for row in table] == history["loss"]
    assert [row["val_loss"] for row in table] == ["NA", str(history["val_loss"][0]), "NA"]
    fitted(callbacks.CSVLogger(path, ";", append=True))
    assert [row["epoch"] for row in rows(path, delimiter=";")] == list("01201")
    fitted(callbacks.CSVLogger(path))
    assert len(rows(path)) == 2


def log(path, logs, **options):
    (logger := callbacks.CSVLogger(path, **options)).on_train_begin()
    logger.on_epoch_end(1, logs)


def test_text_in_a_csv_file_stays_text(tmp_path):
    log(tmp_path / "log", {"=name": 'a,"b"\nç', "note": "=1+1", "low": -1.0, "each": np.arange(2)})
    assert rows(tmp_path / "log") == [
        {"epoch": "1", "'=name": 'a,"b"\nç', "note": "'=1+1", "low": "-1.0", "each": "[0, 1]"}
    ]


@pytest.mark.parametrize(
    "text",
    [
        b"epoch , loss\n0,2",
        b"\xef\xbb\xbfepoch,loss\r\n0,2\r\n\r\n",
        b'loss,"epoch"\r2,0\r',
        "epoch,loss\r\n0,2\r\n".encode("utf-16"),
    ],
    ids=["spaces, no newline", "BOM", "CR", "UTF-16"],
)
def test_appending_to_a_file_that_a_spreadsheet_saved(text, tmp_path):
    (path := tmp_path / "log").write_bytes(text)
    if b"\0" in text:
        with pytest.raises(ValueError, match="no column 'epoch'"):
            log(path, {}, append=True)
        assert path.read_bytes() == text
    else:
        log(path, {"loss": 1.0}, append=True)
        assert rows(path) == [{"epoch": "0", "loss": "2"}, {"epoch": "1", "loss": "1.0"}]


@pytest.fixture
def server(monkeypatch):
    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"])).decode()
            self.server.posts.append((self.path, self.headers, body))
            self.send_response(500 if self.path == "/broken" else 200)
            self.end_headers()

        def log_message(self, *args):
            pass

    monkeypatch.setenv("no_proxy", "*")
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.posts, server.root = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("as_json", [False, True])
def test_a_server_gets_each_epoch(training_engine, server, as_json):
    history = fitted(
        callbacks.RemoteMonitor(server.root, "/in", "logs", {"X-Run": "7"}, as_json)
    ).history
    for epoch, (path, headers, body) in zip(range(2), server.posts, strict=True):
        assert (path, headers["X-Run"], headers["Content-Type"].endswith("json")) == (
            "/in",
            "7",
            as_json,
        )
        sent = json.loads(body if as_json else urllib.parse.parse_qs(body)["logs"][0])
        assert sent == {"epoch": epoch} | {name: values[epoch] for name, values in history.items()}


def test_a_failing_server_does_not_stop_training(server):
    cornu.set_backend("torch")
    with pytest.warns(UserWarning, match="did not reach.*500"):
        assert fitted(callbacks.RemoteMonitor(server.root, "/broken")).epoch == [0, 1]


def events(folder):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    return EventAccumulator(str(folder), {"histograms": 0, "images": 0, "scalars": 0}).Reload()


def curve(run, tag):
    return [(event.step, event.value) for event in run.Scalars(tag)]


def test_tensorboard_reads_back_what_was_written(training_engine, tmp_path):
    from PIL import Image

    board = callbacks.TensorBoard(
        tmp_path, 1, write_images=True, write_steps_per_second=True, update_freq=3
    )
    history = fitted(board)
    train, validation, model = (
        events(tmp_path / "train"),
        events(tmp_path / "validation"),
        history.model,
    )
    assert_close(curve(train, "epoch_loss"), list(enumerate(history.history["loss"])))
    assert_close(
        curve(validation, "epoch_accuracy"), list(enumerate(history.history["val_accuracy"]))
    )
    assert_close(
        curve(validation, "evaluation_loss_vs_iterations"),
        list(zip((2, 4), history.history["val_loss"], strict=True)),
    )
    assert_close(curve(train, "batch_learning_rate"), [(3, 0.3)])
    assert all(speed > 0 for _, speed in curve(train, "epoch_steps_per_second"))
    kernel = model.weights[0]
    last = train.Histograms(f"{kernel.path}/histogram")[-1].histogram_value
    assert_close(
        [last.max, last.sum, sum(last.bucket)], [kernel.numpy().max(), kernel.numpy().sum(), 12]
    )
    picture = np.array(
        Image.open(io.BytesIO(train.Images(f"{kernel.path}/image")[-1].encoded_image_string))
    )
    assert (picture.shape, picture.argmax()) == ((3, 4), kernel.numpy().argmax())
    nodes = train.Graph().node
    assert [(node.op, list(node.input)) for node in nodes[1:]] == [
        ("Dense", [node.name]) for node in nodes[:2]
    ]


def test_embeddings_reach_the_projector(tmp_path):
    from google.protobuf import text_format
    from tensorboard.plugins.projector import ProjectorConfig

    cornu.set_backend("torch")
    model = cornu.Sequential([layers.Embedding(4, 3, name="words")])
    model.compile("sgd", "mse")
    board = callbacks.TensorBoard(
        tmp_path, embeddings_freq=1, embeddings_metadata={"words": 'a "b".tsv'}
    )
    model.fit(integers(10), X, verbose=0, callbacks=[board])
    (entry,) = text_format.Parse(
        (tmp_path / "projector_config.pbtxt").read_text(), ProjectorConfig()
    ).embeddings
    assert entry.metadata_path == 'a "b".tsv'
    assert_close(
        np.fromfile(tmp_path / entry.tensor_path, "float32").reshape(entry.tensor_shape),
        model.weights[0],
        0,
    )


@pytest.mark.slow
def test_tensorboard_profiles_and_needs_no_tensorflow(large_engine, tmp_path):
    code = f"""
        import numpy as np, cornu
        model = cornu.Sequential([cornu.layers.Dense(1)])
        model.compile("sgd", "mse")
        options = dict(write_images=True, profile_batch=(2, 3), embeddings_freq=1)
        board = cornu.callbacks.TensorBoard({str(tmp_path)!r}, 1, **options)
        model.fit(np.ones((8, 1)), np.ones(8), 2, verbose=0, callbacks=[board])
    """
    hidden = () if large_engine == "tensorflow" else ("tensorflow",)
    run_python(code, hidden, CORNU_BACKEND=large_engine)
    assert len(curve(events(tmp_path / "train"), "epoch_loss")) == 1
    assert [path for path in (tmp_path / "train").rglob("*") if path.suffix in (".json", ".pb")]


def test_tensorboard_says_that_numpy_has_no_profiler(tmp_path):
    (model := cornu.Sequential([cornu.layers.Dense(1)])).compile("sgd", "mse")
    board = cornu.callbacks.TensorBoard(tmp_path, profile_batch=1)
    with pytest.raises(RuntimeError, match="no profiler"):
        model.fit(np.ones((2, 1)), np.ones(2), verbose=0, callbacks=[board])


def test_a_history_draws_its_curves(training_engine, tmp_path):
    from matplotlib import pyplot

    pyplot.switch_backend("agg")
    history = fitted(epochs=4, validation_freq=2)
    figure = history.plot(path=tmp_path / "curves.png")
    assert [axes.get_title() for axes in figure.axes] == ["loss", "accuracy"]
    curves = [
        (line.get_xdata().tolist(), line.get_ydata().tolist()) for line in figure.axes[0].lines
    ]
    assert curves == [
        ([1, 2, 3, 4], history.history["loss"]),
        ([2, 4], history.history["val_loss"]),
    ]
    assert (tmp_path / "curves.png").read_bytes().startswith(b"\x89PNG")
    pyplot.close(figure)
    with pytest.raises(ValueError, match="accuracy"):
        history.plot(["acc"])
