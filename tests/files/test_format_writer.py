from jobs.writers import FormatWriter
from tests.support.writing import MemoryOutput, file_of, messages, write


class PairWriter(FormatWriter):
    def format(self, values):
        return " ".join(f"{name}={value}" for name, value in values.items()) + "\n"


def test_chunks_are_joined_under_one_header_and_one_footer():
    records = [{"b": 1, "a": 2, "c": 0}, {"a": 3}, {"a": 4, "b": 5}]
    options = {"fields": ["a", "b"], "totals": "a", "header": "start\n", "footer": lambda file: f"{file.totals['a']}\n"}
    assert file_of(PairWriter, records, size=2, **options) == b"start\na=2 b=1\na=3 b=None\na=4 b=5\n9\n"


def test_a_record_that_the_encoding_cannot_hold_is_refused():
    output = MemoryOutput()
    refusals = write(PairWriter(output, encoding="cp1252"), [{"a": "名"}, {"a": "é"}])
    assert messages(refusals) == {
        0: "The record cannot be written in cp1252. Change its text, or the writer's encoding."
    }
    assert output.content == "a=é\n".encode("cp1252")
