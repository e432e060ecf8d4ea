"""Which modules of an app's `batch` package are imported."""

import sys

import pytest

from jobs.definition.discovery import import_jobs
from jobs.definition.job import declared
from tests.support.host import append

JOB = "from jobs import Job\nclass Mine(Job, name={!r}): ...\n"
NOT_TO_BE_RUN = "raise SystemExit"


@pytest.fixture
def found(tmp_path, monkeypatch, settings):
    before = list(declared)

    def found(files):
        append(tmp_path, {"depot/__init__.py": "", **{f"depot/batch/{name}": text for name, text in files.items()}})
        monkeypatch.syspath_prepend(tmp_path)
        settings.INSTALLED_APPS = [*settings.INSTALLED_APPS, "depot"]
        import_jobs()
        return {job._options.name for job in declared[len(before) :]}

    yield found
    declared[:] = before
    for name in [name for name in sys.modules if name.partition(".")[0] == "depot"]:
        del sys.modules[name]


def test_a_package_that_imports_nothing_has_the_jobs_of_all_its_modules(found):
    files = {"__init__.py": "", "a.py": JOB.format("a"), "more/__init__.py": "", "more/b.py": JOB.format("b")}

    assert found({**files, "__main__.py": NOT_TO_BE_RUN, "tests.py": NOT_TO_BE_RUN}) == {"a", "b"}


def test_a_package_that_imports_some_jobs_has_only_those(found):
    assert found({"__init__.py": "from . import a", "a.py": JOB.format("a"), "old.py": JOB.format("old")}) == {"a"}


def test_a_projects_own_folder_of_scripts_is_not_run(found):
    assert found({"__init__.py": "", "nightly.py": NOT_TO_BE_RUN}) == set()
