"""A table with a title and closing lines, for the console or a notebook."""

from __future__ import annotations

import html
import importlib
import io
import sys
from collections.abc import Callable, Sequence
from typing import Any, Literal

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from cornu.common.console import say
from cornu.common.settings import settings


class Report:
    """Subclasses fill in the texts, which are never read as markup."""

    _title: str
    _headers: list[str]
    _rows: list[list[str]]
    _totals: list[str]
    _numeric: Sequence[int]  # the columns that are aligned to the right

    def _side(self, column: int) -> Literal["left", "right"]:
        return "right" if column in self._numeric else "left"

    def show(
        self,
        width: int | None,
        positions: Sequence[float] | None,
        print_fn: Callable[[str], Any] | None,
    ) -> None:
        """Hand it to `print_fn`, or else to the log, the notebook or the console."""
        print_fn = print_fn or (None if settings.interactive else say)
        ipython: Any = sys.modules.get("IPython")
        if print_fn is None and not (ipython and hasattr(ipython.get_ipython(), "kernel")):
            self._print(None, width, positions)
            return
        self._print(text := io.StringIO(), width, positions)
        if print_fn is not None:
            print_fn(text.getvalue())
        else:
            forms = {"text/html": self.as_html(), "text/plain": text.getvalue()}
            importlib.import_module("IPython.display").display(forms, raw=True)

    def _print(self, file: Any, width: int | None, positions: Sequence[float] | None) -> None:
        ends = [end / max(positions) for end in positions] if positions else []
        table = Table(box=box.SIMPLE_HEAD, show_edge=False, width=width)
        for at, header in enumerate(self._headers):
            share = (
                round(100 * (ends[at] - (ends[at - 1] if at else 0))) if at < len(ends) else None
            )
            table.add_column(header, justify=self._side(at), ratio=share, overflow="fold")
        table.expand = bool(ends)
        for row in self._rows:
            table.add_row(*map(Text, row))  # as `Text`, a name with brackets is not markup
        console = Console(file=file, width=width, highlight=False, force_jupyter=False)
        console.print(Text(self._title, "bold"), table)
        for total in self._totals:
            console.print(Text(total))

    def as_html(self) -> str:
        """Give it as a table for a notebook."""

        def row(cells: list[str], tag: str) -> str:
            styles = (f"text-align: {self._side(at)}; white-space: pre" for at in range(len(cells)))
            pairs = zip(styles, map(html.escape, cells), strict=True)
            return "<tr>" + "".join(f'<{tag} style="{s}">{x}</{tag}>' for s, x in pairs) + "</tr>"

        body = "".join(row(cells, "td") for cells in self._rows)
        return (
            f'<div class="tex2jax_ignore mathjax_ignore"><b>{html.escape(self._title)}</b>'
            f"<table><thead>{row(self._headers, 'th')}</thead><tbody>{body}</tbody></table>"
            f"{'<br>'.join(map(html.escape, self._totals))}</div>"
        )
