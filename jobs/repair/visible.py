"""A record's text on its way to a browser or a workbook, and back. Neither keeps every character."""

import re

SYMBOLS = {chr(code): chr(0x2400 + code) for code in range(32) if chr(code) not in "\t\n\r"}
"""Unicode's picture of each control character, such as ␀."""
_SHOWN = str.maketrans({**SYMBOLS, "\ufffe": r"\ufffe", "\uffff": r"\uffff"})


def encodable(text: str) -> str:
    """UTF-8 cannot hold a lone surrogate, which is spelled out."""
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()


def shown(text: str) -> str:
    return text if text.isprintable() else _with_line_feeds(encodable(text).translate(_SHOWN))


def meant(typed: str, old: str) -> str:
    """The text that comes back, without what the way there and back has done to it."""
    if typed == old or (typed := _with_line_feeds(typed)) == shown(old):
        return old
    for character, symbol in SYMBOLS.items():
        if character in old and symbol not in old:
            typed = typed.replace(symbol, character)
    return typed.replace("\n", "\r\n") if "\r\n" in old else typed


def _with_line_feeds(text: str) -> str:
    return re.sub(r"\r\n?", "\n", text)
