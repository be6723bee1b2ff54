"""Reads text files as people save them."""

from __future__ import annotations

import codecs
import os

from cornu.io.atomic import FilePath
from cornu.io.urls import open_bytes

_MARKS = {  # UTF-32's first, since one of them starts like UTF-16's
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8-sig",
}


def read_text(path: FilePath, encoding: str = "utf-8") -> str:
    """Return a file's text, with "\\n" between its lines and none after the last.

    A byte-order mark overrides `encoding`. Nothing else is guessed.
    """
    with open_bytes(path) as file:
        data = file.read()
    encoding = next((name for mark, name in _MARKS.items() if data.startswith(mark)), encoding)
    try:
        text = data.decode(encoding)
        problem = "it holds null characters, as UTF-16 without a byte-order mark does" * (
            "\0" in text
        )
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        problem = f"line {line} has the byte 0x{error.object[error.start]:02x}"
    if problem:
        raise ValueError(
            f"{os.fspath(path)} is not {encoding} text: {problem}. Save it as UTF-8, or name its "
            "encoding with `encoding`."
        )
    return text.replace("\r\n", "\n").replace("\r", "\n").removesuffix("\n")
