"""How a file was read, for its run's page and for the comparison with the next run's files."""

from dataclasses import dataclass, field


@dataclass
class FileReport:
    """Of one file, or of one sheet of it. Whatever a format does not have stays empty."""

    name: str
    number: int = 0
    """The file's place among the reader's files."""
    sheet: str = ""
    header_line: int | None = None
    options: dict[str, str] = field(default_factory=dict)
    """The read options in force, whether they were given or found."""
    inferred: dict[str, dict[str, str]] = field(default_factory=dict)
    """What the values showed, such as {"date_order": {"born": "DMY"}}."""

    columns: dict[str, str] | None = None
    """For each field, the heading that fills it. None if the file names no columns."""
    sparse: list[str] = field(default_factory=list)
    """The fields that only some of its records name."""
    absent: list[str] = field(default_factory=list)
    """The fields that it has no column for."""
    unused: list[str] = field(default_factory=list)
    """The headings that fill no field."""
    takes_all: bool = False
    """True if a record has whatever columns the file has, so that none can be absent or unused."""

    titles: list[tuple[int, str]] = field(default_factory=list)
    """The number and the text of the lines that were passed over at its top."""
    records: int | None = None
    """None until it has been read to its end."""
    lines: dict[str, int] = field(default_factory=dict)
    """By then, how many of its lines were of each kind: record, header, title, blank, comment or trailer."""
