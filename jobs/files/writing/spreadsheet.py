"""Keeps a spreadsheet from running the text of a CSV file as a formula."""

import re

# Text that already has apostrophes before such a start gets one more, so that `unprotect` is an exact inverse.
# A negative number is no formula, and is left alone.
_RISKY = re.compile(r"'*(?:[=+@\t\r]|-(?![0-9]+(?:[.,][0-9]+)?\Z))")
RISKY_STARTS = "'=+@\t\r-"
"""Text that starts with none of these needs no protection."""


def protect(text: str) -> str:
    """Put an apostrophe before text that a spreadsheet would take for a formula."""
    return "'" + text if _RISKY.match(text) else text


def unprotect(text: str) -> str:
    """Give back the text that `protect` was given."""
    return text[1:] if text.startswith("'") and _RISKY.match(text) else text
