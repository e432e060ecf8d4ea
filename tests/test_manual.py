"""Runs the manual's samples. Those of readers.md and existing-project.md have tests beside their subjects."""

import re
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest
from python_calamine import CalamineWorkbook

from batchadmin.examples.models import Person
from jobs.definition import registry
from jobs.definition.job import declared
from jobs.models import JobExecution
from jobs.operations.refusals import Refusal
from jobs.testing import run_job

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def samples(page, language="python"):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL)


@pytest.fixture
def run_samples(db):
    before = list(declared)

    def run(page):
        names = {"__name__": __name__}
        for sample in samples(page):
            exec(sample, names)
        assert registry.survey()[1] == []
        return names

    yield run
    declared[:] = before


@pytest.fixture
def people(tmp_path):
    path = tmp_path / "people.csv"
    path.write_text("first_name,age,email\nA,17,a@example.com\nB,18,b@example.com\nC,old,c@example.com\n")
    return path


def test_the_readmes_job(run_samples, people):
    run_samples("README.md")

    run = run_job("load_adults", {"source": people})

    assert (Person.objects.get().first_name, len(run.skips)) == ("B", 1)


def test_defining_a_job(run_samples, people, admin_user):
    names = run_samples("docs/jobs.md")

    assert run_job("load_people", {"source": people, "youngest": 17}).log[-1] == "2 people loaded"
    assert JobExecution.objects.get(pk=names["greet"](SimpleNamespace(user=admin_user))).launched_by == "admin"
    names["test_a_crash_loses_nothing"]()


def test_flows_and_partitions(run_samples):
    run_samples("docs/faults.md"), run_samples("docs/flows.md")
    Person.objects.bulk_create(Person(age=1, email=f"{number}@example.com") for number in range(20))

    assert list(run_job("nightly").steps) == ["fetch", "load", "index", "size", "vacuum"]
    assert len(run_job("export_people").output("people.csv").split()) == 21


def test_the_order_of_runs(run_samples):
    run_samples("docs/conflicts.md")
    run_job("prices", {"day": "2026-01-02"})

    assert run_job("prices", {"day": "2026-01-01", "supplier": "south"}).log == ["Merging 2026-01-01"]
    with pytest.raises(Refusal, match="older values"):
        run_job("prices", {"day": "2026-01-01"})


def test_schedules_and_triggers(run_samples, tmp_path):
    run_samples("docs/schedules.md")
    (short := tmp_path / "stock.csv").write_text("code,count\na,1\n")

    assert run_job("daily_sales", {"day": "2026-01-31"}).log == ["Totalling 2026-01-31"]
    assert run_job("load_stock", {"source": short}).steps["load"].written == 0


def test_the_tutorial_word_for_word(install):
    site = install(BATCHADMIN_APPS="shop")
    (site.cwd / "shop").mkdir()
    (site.cwd / "shop/__init__.py").touch()
    for sample in (*samples("docs/tutorial.md"), *samples("docs/tutorial.md", "text")):
        name, _, content = sample.partition("\n")
        (site.cwd / name.removeprefix("# ")).write_text(content)
    _install, first_run, _up, repair = samples("docs/tutorial.md", "sh")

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


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
