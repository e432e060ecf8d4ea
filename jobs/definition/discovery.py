"""Imports the `batch` module or package of each installed app, which is what makes its jobs known."""

import pkgutil
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType

from django.apps import apps

from jobs.definition.job import declared

NOT_IMPORTED = ("_", "tests", "test_", "conftest")


def import_jobs() -> None:
    for app in apps.get_app_configs():
        if hasattr(app.module, "__path__") and find_spec(f"{app.name}.batch"):
            package = import_module(f"{app.name}.batch")
            if not _has_jobs(package) and _uses_this_app(package):
                _import_submodules(package)


def _has_jobs(package: ModuleType) -> bool:
    """Then its `__init__.py` has chosen them, and what it leaves out may be retired."""
    return any(f"{job.__module__}.".startswith(f"{package.__name__}.") for job in declared)


def _uses_this_app(package: ModuleType) -> bool:
    """A project may have a `batch` folder of its own scripts, which importing would run."""
    sources = (path.read_bytes() for folder in getattr(package, "__path__", ()) for path in Path(folder).rglob("*.py"))
    return any(b"from jobs" in source or b"import jobs" in source for source in sources)


def _import_submodules(package: ModuleType) -> None:
    for module in pkgutil.iter_modules(getattr(package, "__path__", ())):
        if not module.name.startswith(NOT_IMPORTED):
            _import_submodules(import_module(f"{package.__name__}.{module.name}"))
