"""Runs the manual's samples. Those of the readers, the writers and an existing project have tests of their own."""

import dataclasses
import inspect
import json
import re
import subprocess
import sys
from datetime import date
from decimal import Decimal
from pathlib import Path
from types import ModuleType, SimpleNamespace
from unittest.mock import Mock

import pytest
from django.core.management import BaseCommand, get_commands
from python_calamine import CalamineWorkbook

from batchadmin.examples.models import Person, Price, Supplier
from jobs import InputFile, Job, Pipeline, Skip, chunked
from jobs.definition import registry
from jobs.definition.job import declared
from jobs.models import JobExecution, SkippedRecord
from jobs.operations.launch import launch
from jobs.operations.refusals import Refusal
from jobs.readers import Batch, Reader
from jobs.repair import editing
from jobs.testing import check_resumes, run_job
from jobs.writers import ModelWriter, Writer
from tests.support.defining import OPERATOR
from tests.support.repairing import replayed

ROOT = Path(__file__).parents[1]
PAGES = ["README.md", *sorted(str(path.relative_to(ROOT)) for path in (ROOT / "docs").rglob("*.md"))]
RUNNERS = ["test_manual.py", "manual/test_readers.py", "manual/test_writers.py", "support/host.py"]


def text_of(page):
    return (ROOT / page).read_text(encoding="utf-8")


def samples(page, language="python"):
    return re.findall(rf"```{language}\n(.*?)```", text_of(page), re.DOTALL)


@pytest.fixture
def run_samples(db):
    before = list(declared)

    def run(page, **given):
        names = {"__name__": __name__, **given}
        for sample in samples(page):
            exec(sample, names)
        assert registry.survey()[1] == []
        return SimpleNamespace(**names)

    yield run
    declared[:] = before


@pytest.fixture
def file(tmp_path):
    def write(content):
        (path := tmp_path / "input.csv").write_text(content)
        return path

    return write


@pytest.fixture
def people(file):
    return file("first_name,age,email\nA,17,a@example.com\nB,18,b@example.com\nC,old,c@example.com\n")


def add_people(*ages):
    Person.objects.bulk_create(Person(first_name=f"P{age}", age=age, email=f"{age}@example.com") for age in ages)


def run_pipeline(build):
    """`build` makes the pipeline from the job."""

    class Sample(Job, name="sample"):
        @chunked(size=2, skip=Skip(limit=1))
        def step(self):
            return build(self)

    run = run_job(Sample)
    assert run.status == "COMPLETED", run.error
    return run


@pytest.mark.parametrize(
    ("page", "job"), [("README.md", "load_adults"), ("docs/guide/spring-batch.md", "import_people")]
)
def test_a_job_that_loads_adults(run_samples, people, page, job):
    run_samples(page)

    run = run_job(job, {"source": people})

    assert (Person.objects.get().first_name, run.steps["load"].filtered, len(run.skips)) == ("B", 1, 1)


def test_loading_a_csv_file(run_samples, file):
    run_samples("docs/how-to/load-csv.md")

    run_job("load_people", {"source": file("First Name;Age;Contact address\nA;17;a@example.com\n")})

    assert Person.objects.values_list("first_name", "age", "email").get() == ("A", 17, "a@example.com")


def test_upserting_and_updating(run_samples, file):
    run_samples("docs/how-to/upsert.md")
    Price.objects.create(code="A", supplier=Supplier.objects.create(code="S"), name="Anvil", price=1)

    run_job("load_prices", {"source": file("code,supplier,name,price\nA,S,Anvil,2.50\nB,S,Bucket,4\n")})
    run_job("raise_prices")

    prices = Price.objects.order_by("code").values_list("code", "supplier__code", "price")
    assert list(prices) == [("A", "S", Decimal("3.50")), ("B", "S", 5)]


def test_exporting_a_table(run_samples):
    run_samples("docs/how-to/export.md")
    add_people(17, 18)

    assert run_job("export_adults").output("adults.csv").split() == [b"first_name,email", b"P18,18@example.com"]


@pytest.mark.django_db(transaction=True)
def test_calling_an_api_repeats_only_the_refused_call_after_a_crash(run_samples, monkeypatch):
    post = Mock(side_effect=lambda url, json, **_: Mock(status_code=422 if json["email"].startswith("2") else 200))
    monkeypatch.setattr("requests.post", post)
    run_samples("docs/how-to/call-an-api.md")
    add_people(1, 2, 3)

    run = run_job("subscribe", {"token": "open sesame"}, crash_after=0).restart()

    assert sorted(call.kwargs["json"]["email"][0] for call in post.call_args_list) == ["1", "2", "2", "3"]
    assert (run.status, [skip.field for skip in run.skips]) == ("COMPLETED", ["email"])
    assert post.call_args.kwargs["headers"]["Authorization"] == "Bearer open sesame"


def test_skipping_and_repairing(run_samples, file):
    run_samples("docs/how-to/skip-and-repair.md")

    run = run_job("check_people", {"source": file("first_name,age,email\nA,17,a@example.com\nB,180,b@example.com\n")})
    editing.edit(OPERATOR, SkippedRecord.objects.get(), {"age": "18"})
    replayed(run)

    assert "Line 3: age is 180, which is over 120." in run.log
    assert sorted(Person.objects.values_list("age", flat=True)) == [17, 18]


def test_testing_a_job(run_samples):
    run_samples("docs/how-to/test.md").test_a_crash_loses_nothing()


def test_schedules_and_triggers(run_samples, file):
    run_samples("docs/how-to/schedule.md")

    held = run_job("load_stock", {"source": file("code,count\na,1\n")})

    assert (held.steps["load"].written, "expects at least 10" in held.error) == (0, True)
    assert run_job("daily_sales", {"day": "2026-01-31"}).log == ["Totalling 2026-01-31"]


def test_launching_from_a_view(run_samples, admin_user, django_user_model):
    users = admin_user, django_user_model.objects.create_user("visitor")
    shout = run_samples("docs/how-to/launch-from-code.md").shout

    launched, refused = (shout(SimpleNamespace(user=user, POST={"words": "a"})) for user in users)

    assert JobExecution.objects.get(pk=json.loads(launched.content)["execution"]).launched_by == "admin"
    assert (refused.status_code, json.loads(refused.content)["error"]) == (409, "forbidden")


def test_a_management_command_as_a_job(run_samples, monkeypatch):
    class Command(BaseCommand):
        def add_arguments(self, parser):
            parser.add_argument("--below", type=int)

        def handle(self, below, **_):
            self.stdout.write(f"Below {below + 1}")

    module = ModuleType("shop.management.commands.reorder")
    module.Command = Command
    monkeypatch.setitem(sys.modules, module.__name__, module)
    monkeypatch.setitem(get_commands(), "reorder", "shop")
    run_samples("docs/how-to/management-command.md")

    assert run_job("reorder", {"below": "50"}).log == ["Below 51"]


def test_a_reader_of_ones_own_resumes_and_replays(run_samples):
    rows, written = [{"id": str(number), "hours": hours} for number, hours in enumerate(["4", "many", "6"], 1)], []
    page = run_samples("docs/how-to/own-reader.md", fetch_tickets=lambda after, limit: rows[int(after) :][:limit])
    check_resumes(page.TicketReader)

    run = run_pipeline(lambda _: Pipeline(reader=page.TicketReader(), writer=written.extend))
    editing.edit(OPERATOR, SkippedRecord.objects.get(), {"hours": "5"})
    replayed(run)

    assert written == [{"id": 1, "hours": 4}, {"id": 3, "hours": 6}, {"id": 2, "hours": 5}]


def test_a_wrapped_writer_keeps_its_refusals(run_samples):
    wrapper = run_samples("docs/how-to/own-writer.md").LowerCaseEmails
    records = [{"first_name": "A", "age": age, "email": "A@Example.com"} for age in (1, -1)]

    run = run_pipeline(lambda _: Pipeline(reader=records, writer=wrapper(ModelWriter(Person))))

    assert (Person.objects.get().email, [(skip.line, skip.field) for skip in run.skips]) == (
        "a@example.com",
        [(2, "age")],
    )


def test_a_writer_of_ones_own(run_samples):
    index = Mock(put=lambda pairs: [(place, "Empty.") for place, (_, text) in enumerate(pairs) if not text])
    writer = run_samples("docs/how-to/own-writer.md", connect=lambda: index).SearchIndexWriter

    run = run_pipeline(lambda _: Pipeline(reader=["a", ""], writer=writer()))

    assert [(skip.line, skip.message) for skip in run.skips] == [(2, "Empty.")]


def test_a_file_format_of_ones_own(run_samples, file):
    page = run_samples("docs/how-to/own-format.md")
    contact = dataclasses.make_dataclass("Contact", [("name", str), ("born", date | None)])
    cards = InputFile.at(
        file(f"# Contacts\n{samples('docs/how-to/own-format.md', 'text')[0]}CARD\nBo\nCARD\nName: Cy\n")
    )

    run = run_pipeline(
        lambda job: Pipeline(reader=page.CardReader(cards, contact), writer=page.CardWriter(job.output("cards.txt")))
    )

    assert run.output("cards.txt") == b"CARD\nname: Ann\nborn: 1990-01-31\nCARD\nname: Cy\n"
    assert [skip.line for skip in run.skips] == [5]


def test_parameters(run_samples):
    run_samples("docs/reference/jobs.md")

    assert run_job("remind", {"due": "31 Jan 2026"}).log == ["Up to 100 reminders for 2026-01-31"]
    with pytest.raises(Refusal, match="already"):
        run_job("remind", {"due": "2026-01-31", "most": 5})


def test_flows_and_partitions(run_samples):
    run_samples("docs/reference/flows.md")
    add_people(*range(20))

    assert list(run_job("nightly").steps) == ["fetch", "load", "index", "size", "vacuum"]
    assert len(run_job("export_people").output("people.csv").split()) == 21


def test_the_order_of_runs(run_samples):
    run_samples("docs/reference/conflicts.md")
    run_job("prices", {"day": "2026-01-02"})

    assert run_job("prices", {"day": "2026-01-01", "supplier": "south"}).log == ["Merging 2026-01-01"]
    with pytest.raises(Refusal, match="older values"):
        run_job("prices", {"day": "2026-01-01"})


def test_the_tutorial_word_for_word(install):
    site = install(BATCHADMIN_APPS="shop")
    (site.cwd / "shop").mkdir()
    (site.cwd / "shop/__init__.py").touch()
    page = "docs/guide/tutorial.md"
    for sample in (*samples(page), *samples(page, "text")):
        name, _, content = sample.partition("\n")
        (site.cwd / name.removeprefix("# ")).write_text(content)
    _install, first_run, _up, repair = samples(page, "sh")

    def shell(script):
        script = f'set -e; batchadmin() {{ {" ".join(site.command)} "$@"; }}\n{script}'
        return subprocess.run(
            ["bash", "-c", script], cwd=site.cwd, env=site.env, capture_output=True, text=True, check=False
        )

    failed = shell(first_run)
    assert (failed.returncode, "products.csv, line 5: price is 0" in failed.stdout) == (1, True), failed.stderr
    assert site.sql("SELECT name FROM shop_product") == [("Anvil",)]

    repaired = shell(repair)

    assert repaired.returncode == 0, repaired.stdout + repaired.stderr
    sheet = CalamineWorkbook.from_path(site.cwd / "catalogue.xlsx").get_sheet_by_index(0, load_merged_cells=False)
    assert [price for _, _, price in sheet.to_python()[1:]] == [120, 3.2, 14.5, 89, 45.9]


@pytest.mark.parametrize(
    ("page", "heading", "members"),
    [
        ("own-reader.md", "Reader", dir(Reader)),
        ("own-reader.md", "Batch", dir(Batch)),
        ("own-writer.md", "Write to another system", dir(Writer)),
        ("launch-from-code.md", "Launch from your code", inspect.signature(launch).parameters),
    ],
    ids=["Reader", "Batch", "Writer", "launch"],
)
def test_the_members_that_a_table_lists_exist(page, heading, members):
    section = text_of(f"docs/how-to/{page}").partition(f"# {heading}\n")[2].partition("\n## ")[0]
    listed = set(re.findall(r"^\| `(\w+)", section, re.MULTILINE))

    assert listed
    assert listed <= set(members)


def test_each_page_with_a_python_sample_has_a_test():
    tests = "".join(text_of(f"tests/{runner}") for runner in RUNNERS)

    assert [page for page in PAGES if samples(page) and f'{page}"' not in tests] == []


def test_the_index_lists_each_page():
    index = text_of("docs/README.md")

    assert [page for page in PAGES if f"({page.removeprefix('docs/')})" not in index] == ["README.md", "docs/README.md"]


@pytest.mark.parametrize("page", [*PAGES, "CHANGELOG.md"])
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text_of(page)):
        path = (ROOT / page).parent / target if target else ROOT / page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", text_of(path), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
