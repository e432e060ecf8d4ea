from jobs import Job, Pipeline, chunked, param
from jobs.writers import LogWriter


class UppercaseWords(Job, name="uppercase_words"):
    """Write a list of words to the log in capitals: the smallest job with a reader, a processor and a writer."""

    words: list[str] = param(default=["every", "record", "once"], help="Separate them with commas.")

    @chunked()
    def shout(self) -> Pipeline:
        return Pipeline(reader=self.words, processor=str.upper, writer=LogWriter())
