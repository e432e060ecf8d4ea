"""An XML file's bytes, in an encoding that expat knows. It knows none like Shift_JIS or GB2312."""

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from jobs.files.reading.source import BLOCK, FileText, Source, encoding_of, line_ends

DECLARED = re.compile(rb"""<\?xml[^>]*\sencoding\s*=\s*["']([\w.-]+)""")


def blocks_for_parser(source: Source) -> tuple[Iterator[bytes], str | None]:
    """With the encoding to parse them in, or None for the one that they declare."""
    given = source.options.encoding
    if not given and (declared := DECLARED.match(source.head())):
        source.options = replace(source.options, encoding=declared[1].decode())
    encoding = encoding_of(source)
    has_long_characters = "2022" in encoding or len(bytes(range(256)).decode(encoding, "replace")) < 256
    if has_long_characters and not encoding.startswith(("utf-8", "utf-16")):
        return _as_utf8(FileText(source, "XML")), "utf-8"
    return iter(partial(source.bytes.read, BLOCK), b""), encoding if given else None


def _as_utf8(text: FileText) -> Iterator[bytes]:
    line = 1
    while block := text.read(line, size=BLOCK):
        line += line_ends(block)
        yield block.encode()
