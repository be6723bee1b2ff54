"""Where progress and notices go: to the console, or to the logger "cornu"."""

from __future__ import annotations

import logging

from cornu.common.settings import settings
from cornu.common.spawning import configure


def say(text: str, end: str = "\n") -> None:
    """Tell the user something."""
    if settings.interactive:
        print(text, end=end, flush=True)
    else:
        logging.getLogger("cornu").info("%s", text)


def enable_interactive_logging() -> None:
    """Print progress bars, summaries and notices to standard output, which is the default."""
    configure(interactive=True)


def disable_interactive_logging() -> None:
    """Send progress bars, summaries and notices to the standard logger "cornu".

    They arrive as whole lines at the level INFO, which suits servers and batch jobs.
    """
    configure(interactive=False)


def is_interactive_logging_enabled() -> bool:
    """Return whether progress is printed, rather than sent to the logger "cornu"."""
    return settings.interactive


def printable(text: object) -> str:
    """Spell out the characters in a stranger's text that a terminal would act on."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(text))


def in_bytes(size: int) -> str:
    """Spell a size, as in "1.5 MiB"."""
    power = min(max(size.bit_length() - 1, 0) // 10, 4)
    return f"{size / 1024**power:.1f} {'KMGT'[power - 1]}iB" if power else f"{size} B"
