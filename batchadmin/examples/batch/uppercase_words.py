from jobs import Job, Pipeline, Schedule, chunked, param
from jobs.writers import LogWriter


class UppercaseWords(Job, name="uppercase_words"):
    """Write a list of words to the log in capitals: the smallest job with a reader, a processor and a writer."""

    words: list[str] = param(default=["every", "record", "once"], help="Separate them with commas.")

    schedules = [Schedule("0 8 * * *", paused=True)]

    @chunked()
    def shout(self) -> Pipeline:
        return Pipeline(reader=self.words, processor=str.upper, writer=LogWriter())
