"""An XML file's bytes, in an encoding that expat knows. It knows none like Shift_JIS or GB2312."""

import re
from dataclasses import replace
from typing import BinaryIO

from jobs.readers.source import BLOCK, Source, Text, encoding_of, line_ends

DECLARED = re.compile(rb"""<\?xml[^>]*\sencoding\s*=\s*["']([\w.-]+)""")


class AsUtf8:
    """It only moves forward."""

    def __init__(self, text: Text) -> None:
        self._text = text
        self._held = b""
        self._place, self._line = 0, 1

    def read(self, size: int) -> bytes:
        if not self._held:
            text = self._text.read(self._line, size=size)
            self._line += line_ends(text)
            self._held = text.encode()
        data, self._held = self._held[:size], self._held[size:]
        self._place += len(data)
        return data

    def tell(self) -> int:
        return self._place

    def seek(self, place: int) -> None:
        while self._place < place and self.read(min(place - self._place, BLOCK)):
            pass


def bytes_for_parser(source: Source) -> tuple[BinaryIO | AsUtf8, str | None]:
    """With the encoding to parse them in, or None for the one that they declare."""
    given = source.options.encoding
    if not given and (declared := DECLARED.match(source.head())):
        source.options = replace(source.options, encoding=declared[1].decode())
    encoding = encoding_of(source)
    has_long_characters = "2022" in encoding or len(bytes(range(256)).decode(encoding, "replace")) < 256
    if has_long_characters and not encoding.startswith(("utf-8", "utf-16")):
        return AsUtf8(Text(source, "XML")), "utf-8"
    return source.bytes, encoding if given else None
