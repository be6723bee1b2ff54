"""Callbacks that pass each epoch's logs on: to a CSV file, or to a server."""

from __future__ import annotations

import csv
import io
import json
import math
import urllib.parse
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np

from cornu.callbacks.base import Callback, Logs
from cornu.io.atomic import FilePath, make_folder_for, replacing
from cornu.io.remote import is_url, path_or_url
from cornu.io.urls import kind_of, open_bytes


def _cell(value: Any) -> str:
    if isinstance(value, str):  # a spreadsheet would run it as a formula
        return f"'{value}" if value.startswith(("=", "+", "-", "@", "\t", "\r")) else value
    return str(np.asarray(value).tolist())


class CSVLogger(Callback):
    """Writes each epoch's loss and metrics as a row of a CSV file.

    The first column is "epoch", from 0. A value that an epoch did not measure is "NA", and an entry
    that first appears later adds a column. Text that a spreadsheet would run as a formula gets a
    leading apostrophe.

    Args:
        filename: The path or URL of the file. Missing folders are created.
        separator: The single character between cells.
        append: Whether to add to the rows of an existing file, instead of replacing it.

    Example:
        >>> import pathlib, tempfile
        >>> model = cornu.Sequential([cornu.Input((1,)), cornu.layers.Dense(1)])
        >>> model.compile("sgd", "mse")
        >>> x = y = np.ones((4, 1), "float32")
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     path = pathlib.Path(folder, "log.csv")
        ...     history = model.fit(x, y, callbacks=[cornu.callbacks.CSVLogger(path)], verbose=0)
        ...     print(path.read_text().splitlines()[0])
        epoch,loss
    """

    _chief_only = True

    backed_up = ("_table",)

    def __init__(self, filename: FilePath, separator: str = ",", append: bool = False) -> None:
        if len(separator) != 1 or separator in '"\r\n':
            raise ValueError(
                f"`separator` must be a single character such as ',', not {separator!r}."
            )
        self.filename, self.sep, self.append = path_or_url(filename), separator, append

    def on_train_begin(self, logs: Logs = None) -> None:
        path, self._table, self._is_on_disk = self.filename, [["epoch"]], False
        make_folder_for(path)
        if self.append and kind_of(path):
            with io.TextIOWrapper(open_bytes(path), "utf-8-sig", "surrogateescape", "") as file:
                try:
                    rows = [row for row in csv.reader(file, delimiter=self.sep, strict=True) if row]
                except csv.Error:
                    rows = [[]]
            rows[:1] = [[name.strip() for name in header] for header in rows[:1]]
            if rows and "epoch" not in rows[0]:
                raise ValueError(
                    f"{path} has no column 'epoch' between {self.sep!r}, so it is no log to "
                    "append to. Check `separator`, or name another file."
                )
            self._table = rows or self._table

    def _text(self, rows: list[list[str]]) -> bytes:
        csv.writer(text := io.StringIO(), delimiter=self.sep).writerows(rows)
        return text.getvalue().encode(errors="surrogateescape")

    def on_epoch_end(self, epoch: int, logs: Logs = None) -> None:
        cells = {
            _cell(name): _cell(value) for name, value in {**(logs or {}), "epoch": epoch}.items()
        }
        header, *rows = self._table
        if new := sorted(cells.keys() - set(header)):
            header = header + new
            rows = [row + ["NA"] * (len(header) - len(row)) for row in rows]
        self._table = [header, *rows, [cells.get(name, "NA") for name in header]]
        if self._is_on_disk and not new:
            with open(self.filename, "ab") as file:
                file.write(self._text(self._table[-1:]))
        else:
            with replacing(self.filename) as file:
                file.write(self._text(self._table))
            self._is_on_disk = not is_url(self.filename)  # an object cannot be appended to


def _plain(value: Any) -> Any:
    """JSON has no NaN."""
    if isinstance(value, (list, np.ndarray, np.generic)):
        value = np.asarray(value).tolist()
    if isinstance(value, list):
        return list(map(_plain, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value


class RemoteMonitor(Callback):
    """Sends each epoch's loss and metrics to an HTTP server, as JSON in a POST request.

    The JSON object holds "epoch" and the logs, with null for NaN and infinity. If a request fails,
    or the server is silent for 10 seconds, you get a warning and training goes on. Redirects are
    not followed.

    Args:
        root: The server's address, starting with "http://" or "https://".
        path: The path that is appended to `root`.
        field: The name of the form field that holds the JSON, unless `send_as_json` is set.
        headers: Further HTTP headers, such as one for authorisation.
        send_as_json: Whether the body is the JSON itself, as "application/json", instead of a form.

    Example:
        >>> monitor = cornu.callbacks.RemoteMonitor("https://example.com", path="/runs/7")
        >>> monitor.root + monitor.path  # where `fit(..., callbacks=[monitor])` posts
        'https://example.com/runs/7'
    """

    _chief_only = True

    _TIMEOUT = 10  # seconds

    def __init__(
        self,
        root: str = "http://localhost:9000",
        path: str = "/publish/epoch/end/",
        field: str = "data",
        headers: Mapping[str, str] | None = None,
        send_as_json: bool = False,
    ) -> None:
        if urllib.parse.urlsplit(root).scheme not in ("http", "https"):
            raise ValueError(f"`root` must start with http:// or https://, unlike {root!r}.")
        self.root, self.path, self.field = root, path, field
        self.headers, self.send_as_json = headers, send_as_json

    def on_epoch_end(self, epoch: int, logs: Logs = None) -> None:
        import http.client
        import urllib.request

        body = json.dumps({"epoch": epoch} | {name: _plain(x) for name, x in (logs or {}).items()})
        kind = "application/json" if self.send_as_json else "application/x-www-form-urlencoded"
        body = body if self.send_as_json else urllib.parse.urlencode({self.field: body})
        request = urllib.request.Request(
            self.root + self.path, body.encode(), {"Content-Type": kind, **(self.headers or {})}
        )
        # Without the handler for redirects, nothing goes to a host that the user has not named.
        opener, handlers = (
            urllib.request.OpenerDirector(),
            "Proxy HTTP HTTPS HTTPDefaultError".split(),
        )
        for name in (*[f"{kind}Handler" for kind in handlers], "HTTPErrorProcessor"):
            opener.add_handler(getattr(urllib.request, name)())
        try:
            opener.open(request, timeout=self._TIMEOUT).close()
        except (OSError, http.client.HTTPException) as error:
            warnings.warn(f"The logs did not reach {request.full_url}: {error}", stacklevel=2)
