"""Follows docs/how-to/existing-project.md, with its own snippets, in a project that `startproject` made."""

import io
import re

from tests.support.host import ADD_MEMBER, SNIPPETS, append, crawl
from tests.support.processes import wait_for


def test_the_app_runs_in_another_project_with_its_users_its_prefix_and_its_celery(host):
    check_names_what_is_missing(host)
    host.add_the_app({"mysite/settings.py": "BATCHADMIN_MANAGE_USERS = True  # It has its own user model.\n"})
    host.shell(ADD_MEMBER)
    program = host.program()
    host.start_worker_and_scheduler()
    host.serve()

    stock = ("stock.csv", io.BytesIO(b"code,stock\nA,2\nB,9\nC,none\n"))
    host.complete(program, "load_stock", files={"source": stock})
    reorder = host.complete(program, "reorder", json={"below": 3})

    assert host.sql("SELECT code, stock FROM shop_product ORDER BY 1", database="shop") == [("A", 2), ("B", 9)]
    assert [line["message"] for line in program.get(f"{reorder}/log").json()["items"]] == ["Order A"]
    assert program.get(f"{reorder}/steps").json()[0]["worker"].startswith("celery@")
    wait_for(lambda: 'batchadmin_processes{kind="scheduler"} 1.0' in program.get(f"{host.url}/batch/metrics").text)
    assert len([path for path in (host.cwd / "batch-files").rglob("*") if path.is_file()]) == 1

    seen = crawl(host.browser(), host.url)
    assert {"/batch/jobs/reorder/launch/", "/batch/executions/1/", "/batch/skips/", "/batch/api/v1/docs"} <= seen
    assert "/batch/users/" not in seen
    assert host.browser().get(f"{host.url}/batch/users/").status_code == 404


def check_names_what_is_missing(host):
    """With only the app and its addresses added."""
    files = {name: (host.cwd / name).read_text() for name in ("mysite/settings.py", "mysite/urls.py")}
    append(host.cwd, {"mysite/settings.py": 'INSTALLED_APPS += ["jobs"]', "mysite/urls.py": SNIPPETS["urls.py"]})

    complaints = host.run("python", "manage.py", "check", expect=1).stderr

    for app in re.findall(r'"(\w+)"', SNIPPETS["settings.py"].partition("\n")[0])[1:]:
        assert f'Add "{app}" to INSTALLED_APPS.' in complaints
    assert 'Add a private storage named "batchadmin" to STORAGES.' in complaints
    for name, text in files.items():
        (host.cwd / name).write_text(text)
