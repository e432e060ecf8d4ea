"""A file's bytes, unpacked if they are gzip, and its text."""

import codecs
import gzip
import io
import re
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import BinaryIO, cast

from jobs.definition.errors import BadFile
from jobs.definition.files import InputFile
from jobs.definition.read_options import ReadOptions
from jobs.records import limits

BLOCK = 64 * 1024
DAMAGE = (EOFError, zlib.error, gzip.BadGzipFile)
SIGNATURES = {
    b"%PDF-": "a PDF document",
    b"PK\x03\x04": "an Excel workbook or a zip archive",
    b"\xd0\xcf\x11\xe0": "an Excel workbook or another Office document",
    b"\x89PNG": "a picture",
    b"\xff\xd8\xff": "a picture",
    b"PAR1\x15": "a Parquet file",
    b"\xfd7zXZ": "an xz archive",
    b"7z\xbc\xaf": "a 7z archive",
    b"\x28\xb5\x2f\xfd": "a zstd archive",
}
MARKUP = {
    "JSON": re.compile(r'\s*(\{\s*"[^"\n]*"\s*:|\[\s*[{\[]|\[\s*\]\s*$)'),
    "HTML or XML": re.compile(r"\s*(<\?xml|<!doctype|<!--|<html|<\w[^<>]*>\s*<\w)", re.IGNORECASE),
}

# Decoding runs ahead of the lines that are read. Leaving a mark, which no valid text holds, keeps a fault in its place.
UNDECODED = "\udcff"
codecs.register_error("batchadmin.mark", lambda error: (UNDECODED, cast("UnicodeDecodeError", error).end))


def wrong_format(file: str, found: str, wanted: str) -> BadFile:
    problem = f"This is {found}, and the job reads {wanted}. Save or export it as {wanted}, or choose another file."
    return BadFile(file, problem, cause="Wrong file format")


def line_ends(text: str) -> int:
    return text.count("\n") + (text.count("\r") - text.count("\r\n") if "\r" in text else 0)


class Source:
    """One opening of a file. `options` are the operator's, and where there is none, the job's."""

    def __init__(self, file: InputFile, options: ReadOptions, closing: ExitStack) -> None:
        self.file = file
        self.name = file.name
        self.size = file.size
        self.options = options
        self.raw = self.bytes = closing.enter_context(file.open())
        if self.head().startswith(b"\x1f\x8b"):
            self.bytes = cast("BinaryIO", closing.enter_context(Unpacked(self.name, self.raw)))

    def head(self) -> bytes:
        head = self.bytes.read(1024)
        self.bytes.seek(0)
        return head

    def progress(self) -> float:
        return min(self.raw.tell() / self.size, 1.0) if self.size else 1.0

    def refuse_binary(self, wanted: str) -> None:
        head = self.head()
        for signature, found in SIGNATURES.items():
            if head.startswith(signature):
                raise wrong_format(self.name, found, wanted)

    def empty(self, wanted: str) -> BadFile:
        return BadFile(self.name, f"The file is empty. It should have {wanted}. Export it again.", cause="Empty file")


class Unpacked(gzip.GzipFile):
    def __init__(self, name: str, packed: BinaryIO) -> None:
        super().__init__(fileobj=packed, mode="rb")
        self.shown_name = name
        self.packed = packed
        # A file that unpacks without bound shows it at once, before any of its records is loaded.
        # Its start is tried apart, since how far gzip reads ahead differs between versions of Python.
        start = packed.read(2 * BLOCK)
        packed.seek(0)
        with suppress(*DAMAGE), gzip.GzipFile(fileobj=io.BytesIO(start)) as trial:
            while trial.read(BLOCK):
                self._check_ratio(trial.tell(), len(start))

    def read(self, size: int | None = -1) -> bytes:
        with self._checked():
            return super().read(-1 if size is None else size)

    def read1(self, size: int = -1) -> bytes:
        with self._checked():
            return super().read1(size)

    @contextmanager
    def _checked(self) -> Iterator[None]:
        try:
            yield
        except DAMAGE as error:
            fault = "cut short" if isinstance(error, EOFError) else "damaged"
            problem = f"The gzip file is {fault}. Get a complete copy of it."
            raise BadFile(self.shown_name, problem, cause="Truncated or damaged file") from error
        self._check_ratio(self.tell(), self.packed.tell())

    def _check_ratio(self, unpacked: int, packed: int) -> None:
        if unpacked > limits.UNPACK_ALLOWANCE + limits.UNPACK_RATIO * packed:
            problem = (
                f"It unpacks to more than the limit of {limits.UNPACK_RATIO} times its size. "
                "If you trust it, unpack it and give the plain file."
            )
            raise BadFile(self.shown_name, problem, cause="Unpacked size too large")


class FileText:
    """A file's text, a block at a time, with its line ends as they are."""

    def __init__(self, source: Source, wanted: str) -> None:
        self.source = source
        self.wanted = wanted
        source.refuse_binary(wanted)
        self.encoding = encoding_of(source)
        head = source.head()
        wide = head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) or head.count(0) > max(len(head) // 3, 4)
        if wide and not self.encoding.startswith(("utf-16", "utf-32")):
            problem = (
                f"This is UTF-16 text or not text at all, and the job reads {wanted} in {self.encoding.upper()}. "
                "Set the file's encoding option to utf-16, or choose another file."
            )
            raise BadFile(source.name, problem, cause="Wrong encoding", read_option="encoding")
        self.stream = io.TextIOWrapper(source.bytes, self.encoding, "batchadmin.mark", newline="")

    def tell(self) -> str:
        """As a string, since the number may be too long for JSON."""
        return str(self.stream.tell())

    def seek(self, place: str) -> None:
        self.stream.seek(int(place))

    def read(self, line: int, *, size: int, whole_lines: bool = False) -> str:
        """The next block, which starts on `line`. It is empty at the end."""
        try:
            first = self.stream.tell() == 0
            text = self.stream.read(size)
            rest = self.stream.readline(limits.RECORD_SIZE + 1) if whole_lines else ""
        except UnicodeError as error:
            raise self._wrong_encoding(line) from error
        if not (text := text + rest).isascii() and (fault := text.find(UNDECODED)) >= 0:
            raise self._wrong_encoding(line + line_ends(text[:fault]))
        if len(rest) > limits.RECORD_SIZE:
            raise limits.record_too_large(self.source.name, line + line_ends(text[:size]))
        return text.removeprefix("\ufeff") if first else text

    def refuse_markup(self, start: str) -> None:
        for found, form in MARKUP.items():
            if form.match(start[:1000]):
                raise wrong_format(self.source.name, found, self.wanted)

    def _wrong_encoding(self, line: int) -> BadFile:
        example = "cp1252, which Excel uses in Western Europe and the Americas" if self.encoding == "utf-8" else "utf-8"
        problem = (
            f"This is not {self.encoding.upper()} text. "
            f"Set the file's encoding option to the one that it was saved in, such as {example}."
        )
        return BadFile(self.source.name, problem, line=line, cause="Wrong encoding", read_option="encoding")


def encoding_of(source: Source) -> str:
    name = source.options.encoding or "utf-8"
    try:
        "".encode(name)
    except (LookupError, ValueError) as error:
        problem = f'There is no encoding "{name}". Set the file\'s encoding option to one such as utf-8 or cp1252.'
        raise BadFile(source.name, problem, cause="Unknown encoding", read_option="encoding") from error
    return codecs.lookup(name).name.removesuffix("-sig")
