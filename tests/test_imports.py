import ast
from pathlib import Path

import jobs

LAYERS = [
    {"definition", "conf", "celery_internals", "backlog", "isolation", "unpooled"},
    {"records"},
    {"models", "readers", "writers", "migrations"},
    {"engine"},
    {"operations"},
    {
        "console",
        "templatetags",
        "api",
        "management",
        "scheduler",
        "tasks",
        "testing",
        "checks",
        "apps",
        "urls",
        "__init__",
    },
]
LEVELS = {name: level for level, names in enumerate(LAYERS) for name in names}


def imports_in(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


def test_imports_point_down_and_the_app_does_not_need_the_project():
    root, upward = Path(jobs.__file__).parent, []
    for path in root.rglob("*.py"):
        level = LEVELS[path.relative_to(root).parts[0].removesuffix(".py")]
        for name in imports_in(path):
            package, _, rest = name.partition(".")
            if package == "batchadmin" or (package == "jobs" and LEVELS.get(rest.partition(".")[0], 0) > level):
                upward.append(f"{path.relative_to(root)} imports {name}")

    assert upward == []
