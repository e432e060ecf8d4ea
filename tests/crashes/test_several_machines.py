"""Production's shape: an outside PostgreSQL, Redis and S3, and machines that share no disk."""

import re
import secrets
import shutil
from urllib.request import Request, urlopen

import pytest

from tests.crashes.ordeal import Ordeal
from tests.support.processes import wait_for
from tests.support.servers import OutsidePostgres

pytestmark = pytest.mark.long


def test_when_one_machines_worker_is_killed_another_finishes_its_partition(install, redis_url, s3):
    database = OutsidePostgres(install())
    settings = {
        "DATABASE_URL": database.url,
        "BROKER_URL": redis_url,
        "BATCHADMIN_S3_BUCKET": s3.name,
        "SECRET_KEY": secrets.token_urlsafe(50),
        "BATCHADMIN_LEASE_SECONDS": 3,
    }
    machines = front, survivor, doomed = [install(fresh=True, apps=["tests.crashes.app"], **settings) for _ in range(3)]
    front.run("migrate")
    console = front.start("serve", "--port=0", "--processes=1", wait=False)
    victim = doomed.start("worker", "--concurrency=1", wait=False)
    ordeal = Ordeal(survivor, database=database)
    victim.wait_for_output("is ready")
    (doomed.cwd / "brake").touch()

    front.run(*ordeal.prepare(records=1_500, files=3), "--detach")
    shutil.rmtree(survivor.cwd / "input")
    begun = (
        "SELECT id FROM batch_stepexecution WHERE worker LIKE %s AND token IS NOT NULL AND read > 0 AND parent_id > 0"
    )
    [(partition,)] = wait_for(lambda: database.sql(begun, [f"worker-{victim.pid}-%"]), "a chunk on the doomed machine")
    for process in (victim, *victim.descendants()):
        process.kill()
    step = ordeal.finish()

    [(worker,)] = database.sql("SELECT worker FROM batch_stepexecution WHERE id = %s", [partition])
    assert worker.startswith(f"worker-{ordeal.worker.pid}-")
    downloaded = download(front, console, "executions/1/outputs/entries.csv")
    assert list(map(int, downloaded.split()[1:])) == [n for (n,) in database.sql("SELECT * FROM entries ORDER BY 1")]
    assert len(downloaded.split()) == 1 + step["written"]
    assert [path for machine in machines for path in machine.home.rglob("*") if path.is_file()] == []
    stored = {path for (path,) in database.sql("SELECT path FROM batch_storedfile")}
    assert len(stored) == 4
    wait_for(lambda: {each.key for each in s3.objects.all()} == stored, "the parts to be deleted")


def download(site, console, path):
    site.run("createsuperuser", "--no-input", "--username=admin", "--email=admin@example.com")
    token = site.run("apitoken", "create", "admin", "downloads").stdout.strip()
    console.wait_for_output("is listening")
    address = re.search(r"http://\S+", console.output)[0]
    with urlopen(Request(f"{address}api/v1/{path}", headers={"Authorization": f"Bearer {token}"})) as response:
        return response.read()
