"""Large downloads from a project's own web server, which has a pool of one connection."""

import psutil
import pytest

from tests.support.host import ADD_MEMBER

pytestmark = pytest.mark.long

MB = 2**20
SERVERS = {
    "asgi": ("uvicorn", "mysite.asgi:application", "--port={port}"),
    "wsgi": ("gunicorn", "mysite.wsgi", "--threads=2", "--bind=127.0.0.1:{port}"),
}
SETTINGS = 'DATABASES["default"]["OPTIONS"]["pool"] = {"min_size": 1, "max_size": 1, "timeout": 3}'
JOBS = """
from jobs import tasklet

class Copy(Job, name="copy"):
    source: InputFile

    @chunked(skip=Skip(limit=10_000))
    def load(self):
        return Pipeline(reader=CsvReader(self.source, ProductRow), writer=ModelWriter(Product))

    @tasklet()
    def copy(self):
        with self.source.open() as file:
            self.output("copy.csv").write(file.read())
"""
FILL_LOG = """
    INSERT INTO batch_logline (execution_id, step, level, message, logged_at)
    SELECT 1, 'load', 20, repeat('x', 2000), now() FROM generate_series(1, 80000)
"""
DOWNLOADS = [
    *("executions/1/outputs/1/", "executions/1/inputs/source/0/", "executions/1/log.txt"),
    "skips/rejects.csv?execution=1",
    *(f"api/v1/executions/1/{what}" for what in ("outputs/copy.csv", "inputs/source/0", "rejects")),
]


def test_a_download_takes_little_memory_and_keeps_no_connection_from_other_requests(host):
    host.add_the_app({"mysite/settings.py": SETTINGS, "shop/batch.py": JOBS})
    host.shell(ADD_MEMBER)
    (host.cwd / "bad.csv").write_text("code,stock\nA,1\n" + f"{'x' * 20_000},none\n" * 8_000)
    host.manage("job", "run", "copy", "source=bad.csv")
    host.sql(FILL_LOG, database="shop")

    for kind, command in SERVERS.items():
        server = host.serve(*command)
        browser = host.browser()
        processes = [psutil.Process(server.pid), *server.descendants()]
        before = sum(process.memory_info().rss for process in processes)
        for path in DOWNLOADS:
            with browser.get(f"{host.url}/batch/{path}", stream=True) as response:
                pieces = response.iter_content(MB)
                size = len(next(pieces))
                assert browser.get(f"{host.url}/batch/jobs/").status_code == 200, (kind, path)
                for piece in pieces:
                    size += len(piece)
                    assert sum(process.memory_info().rss for process in processes) - before < 100 * MB, (kind, path)
            assert size > 150 * MB, (kind, path)
