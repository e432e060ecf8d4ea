import pytest

from jobs import BadRecord
from jobs.definition.errors import DefinitionError
from jobs.readers import FormatReader
from jobs.records import WHOLE_TEXT
from tests.support.reading import ANN, BO, Bad, Person, entries, file_of, numbered, records, refusal, reports, revived

A, B = "first_name=Ann age=31 email=a@x.org", "first_name=Bo age=42 email=b@x.org"


class PairReader(FormatReader):
    comment = "#"

    def parse(self, text):
        if "=" not in text:
            raise BadRecord("It has no pairs.", cause="No pairs")
        return dict(pair.split("=") for pair in text.split())


def test_each_line_is_a_record_a_comment_or_a_blank():
    reader = PairReader(file_of(f"# People\n{A}\n\nnonsense\n{B}\n"), Person)
    assert numbered(reader) == [(2, ANN), (4, Bad("No pairs")), (5, BO)]
    assert reports(reader)[0].lines == {"record": 3, "comment": 1, "blank": 1}


def test_a_refused_record_is_corrected_as_text():
    reader = PairReader(file_of(f"{A}\nnonsense\n"), Person)
    bad = entries(reader)[1]
    assert bad.fields == {WHOLE_TEXT: "nonsense"}
    assert revived(reader, [bad], {WHOLE_TEXT: B}) == [BO]


def test_a_file_of_another_format_is_refused_whole():
    assert "None of the first 3 records can be read. It has no pairs." in refusal(PairReader(file_of("a\nb\nc\n")))


def test_a_parser_that_gives_no_dict_is_told_so():
    class Forgetful(FormatReader):
        def parse(self, text):
            return text.split()

    with pytest.raises(DefinitionError, match=r"Forgetful\.parse\(\) returned a list"):
        records(Forgetful(file_of(A)))
