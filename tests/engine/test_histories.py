"""Whatever changes between attempts, and however runs interleave, each ends as the unbroken runs in order would."""

import random
from contextlib import contextmanager, suppress
from itertools import product
from pathlib import Path

import pytest

from jobs import InputFile, Job, Pipeline, chunked, tasklet
from jobs.files import storage
from jobs.models import JobExecution, OutputPart, StepExecution
from jobs.operations.launch import launch
from jobs.operations.refusals import Refusal
from jobs.operations.restart import restart
from jobs.readers import CsvReader
from jobs.testing import Run, run_execution
from jobs.writers import CsvWriter, ModelWriter
from tests.support.defining import OPERATOR, Line, deploy
from tests.testapp.models.engine import Row

DAYS = (1, 2, 3)
SOURCES = ("parameter", "path", "output")
TARGETS = ("upsert", "append", "file")


class OtherReader(CsvReader):
    pass


READERS, DELIMITERS = (CsvReader, OtherReader), ",;"
CODE = {
    "size": (1, 2, 3),
    "name": ("a.csv", "b.csv"),
    "default": ("north", "south"),
    "reader": READERS,
    "delimiter": DELIMITERS,
}


class History:
    """One job with a run for each day, and what a plain loop would make of each day's file as it was last accepted."""

    def __init__(self, dice, folder, source, target):
        self.dice, self.folder, self.source, self.target = dice, folder, source, target
        self.ordered_by = dice.choice(["day", None])
        self.keys = {day: dice.sample(range(1, 8), dice.randint(3, 6)) for day in DAYS}
        self.regions, self.launched, self.edited = {}, [], set()
        self.deploy(**{name: choices[0] for name, choices in CODE.items()})

    def deploy(self, **changes):
        self.code = code = {**getattr(self, "code", {}), **changes}
        history = self

        class Load(Job):
            day: int
            region: str = code["default"]
            source: InputFile | None

            @tasklet(always=True)
            def fetch(self):
                self.output("in.csv").write(history.path(self.day).read_bytes())

            @chunked(size=code["size"])
            def load(self):
                def process(line):
                    row = {"number": line.number + 100 * self.day, "text": self.region}
                    return {**row, "id": line.number} if history.target == "upsert" else row

                if history.source == "output":
                    file = self.output("in.csv")
                else:
                    file = self.source or InputFile.at(history.path(self.day))
                if history.target == "file":
                    writer = CsvWriter(self.output(code["name"]), delimiter=code["delimiter"])
                else:
                    writer = ModelWriter(Row, key="id" if history.target == "upsert" else None)
                return Pipeline(reader=code["reader"](file, Line), processor=process, writer=writer)

        deploy(Load, ordered_by=self.ordered_by)

    def path(self, day):
        path = self.folder / f"{day}.csv"
        path.write_text("number,text\n" + "".join(f"{key},t\n" for key in self.keys[day]))
        return path

    def file_value(self, day):
        return {"source": self.path(day)} if self.source == "parameter" else {}

    def last(self, day):
        return JobExecution.objects.filter(parameters__day=day).order_by("id").last()

    def launch(self, day):
        """For the first time, or the same command again."""
        if day not in self.edited:
            with suppress(Refusal):
                launch(OPERATOR, "load", {"day": day, **self.file_value(day)}, rerun_later=True, inline=True)
                if day not in self.launched:
                    self.launched.append(day)
                    self.regions[day] = self.code["default"]

    def restart(self, day, edit=None):
        last, before = self.last(day), self.keys[day]
        if not (last and last.is_unfinished):
            return
        if edit:
            self.edited.add(day)
            self.keys[day] = edit(before)
        try:
            restart(OPERATOR, last, self.file_value(day), rerun_later=True, inline=True)
        except Refusal:
            self.keys[day] = before
            return
        if edit:
            self.work(day)

    def work(self, day, **interruption):
        last = self.last(day)
        if not (last and last.is_live):
            return
        run_execution(last, **interruption)
        if last.failures.filter(conflict="file_changed").exists():  # The operator puts the file back.
            self.keys[day] = self.stored_keys(last)

    def stored_keys(self, execution):
        spec = execution.steps.get(name="load").spec
        (file,) = spec["files"] if spec else execution.instance.file_copies.values_list("entry", flat=True)
        return [int(line.split(b",")[0]) for line in storage.read_file(file["path"]).split()[1:]]

    @contextmanager
    def damaged_file(self):
        specs = StepExecution.objects.exclude(spec=None).values_list("spec", flat=True)
        paths = [file["path"] for spec in specs for file in spec["files"]]
        paths += OutputPart.objects.exclude(path="").values_list("path", flat=True)
        files = [file for path in paths if (file := Path(storage.backend().path(path))).exists()]
        file = self.dice.choice(files) if files else self.folder / "nothing"
        whole = file.read_bytes() if files else b""
        file.write_bytes(self.dice.choice([b"", whole[:-4], whole.replace(b"1", b"2")]))
        yield
        if file.exists():
            file.write_bytes(whole)

    def step(self):
        dice, day = self.dice, self.dice.choice(DAYS)
        interruption = {dice.choice(["stop_after", "crash_after"]): dice.randint(1, 2)}
        happening = dice.choice(["attempt", "attempt", "attempt", "queue", "deploy", "edit", "damage"])
        if happening == "deploy":
            # With ordered_by, runs for two regions have no order between them.
            name = dice.choice([name for name in CODE if name != "default" or not self.ordered_by])
            self.deploy(**{name: dice.choice(CODE[name])})
        elif happening == "edit":
            fresh = dice.choice([key for key in range(1, 30) if key not in self.keys[day]])
            self.restart(day, dice.choice([lambda old: old[1:], lambda old: [fresh, *old], lambda old: [*old, fresh]]))
        elif happening == "damage":
            with self.damaged_file():
                self.restart(day)
                self.work(day)
        else:
            dice.choice([self.launch, self.restart] if day in self.launched else [self.launch])(day)
            if happening == "attempt":
                self.work(day, **interruption)

    def finish(self):
        """Take the ways out that waive nothing: put the code or the file back, or run the later runs again."""
        for reader, delimiter in [*product(READERS, DELIMITERS)] * 3:
            self.deploy(reader=reader, delimiter=delimiter)
            for day in self.in_order():
                self.restart(day)
                self.work(day)

    def in_order(self):
        return sorted(self.launched) if self.ordered_by else self.launched

    def expected(self, day):
        return [(key + 100 * day, self.regions[day]) for key in self.keys[day]]


@pytest.mark.django_db(transaction=True)
@pytest.mark.parametrize(("source", "target", "seed"), list(product(SOURCES, TARGETS, range(4))))
def test_no_history_of_changes_ends_in_a_wrong_result(tmp_path, source, target, seed):
    history = History(random.Random(f"{source} {target} {seed}"), tmp_path, source, target)

    for _ in range(16):
        history.step()
    history.finish()

    runs = {day: Run(history.last(day)) for day in history.in_order()}
    assert {day: (run.status, run.error) for day, run in runs.items()} == dict.fromkeys(runs, ("COMPLETED", ""))
    rows = [row for day in runs for row in history.expected(day)]
    stored = sorted(Row.objects.values_list("number", "text"))
    if target == "upsert":
        assert stored == sorted({number % 100: (number, region) for number, region in rows}.values())
    elif target == "append":
        assert stored == sorted(rows)
    for day, run in runs.items() if target == "file" else ():
        (name,) = run.execution.instance.outputs.filter(step="load").values_list("name", flat=True)
        lines = [("number", "text"), *history.expected(day)]
        assert run.output(name).decode().split() in [[f"{a}{mark}{b}" for a, b in lines] for mark in DELIMITERS]
