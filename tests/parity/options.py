"""Finds the values that Keras' docstrings name for each argument."""

import inspect
import re

# Keras takes any value for these, and fails or ignores it later.
_NO_OPTIONS = "activity_regularizer|renorm_clipping|reset_after"
_AS_SPELLED = "fill_mode", "interpolation", "update_freq", "window"


def documented(thing):
    """Give pairs of a parameter's name and a string that its description quotes."""
    names = inspect.signature(thing).parameters
    section = re.search(r"\nArgs:\n(.*?)(\n\n\S|\Z)", inspect.getdoc(thing) or "", re.S)
    entries = re.split(r"^    (\w+):", section[1] if section else "", flags=re.M)[1:]
    for name, text in zip(entries[::2], entries[1::2], strict=True):
        for value in dict.fromkeys(re.findall(r"""["']([A-Za-z][\w-]*)["']""", text)):
            if name in names and not re.search(_NO_OPTIONS, f"{name}={value}"):
                forms = {value} if name in _AS_SPELLED else {value, value.lower(), value.upper()}
                yield from ((name, form) for form in sorted(forms))
