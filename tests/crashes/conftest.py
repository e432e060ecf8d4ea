import secrets
from dataclasses import dataclass

import pytest

from tests.support.installation import Installation
from tests.support.probe import APP
from tests.support.proxy import Proxy
from tests.support.servers import OutsidePostgres


@dataclass
class Outside:
    site: Installation
    database: OutsidePostgres
    proxy: Proxy

    def statuses(self):
        return [status for (status,) in self.database.sql("SELECT status FROM batch_jobexecution ORDER BY id")]


@pytest.fixture
def outside(install, redis_url):
    """An installation on Redis, which reaches a PostgreSQL of the test's own through a proxy."""
    database = OutsidePostgres(install())
    with Proxy(database.port) as proxy:
        site = install(
            fresh=True,
            apps=[APP, "tests.crashes.app"],
            DATABASE_URL=database.url.replace(f":{database.port}/", f":{proxy.port}/"),
            BROKER_URL=redis_url,
            SECRET_KEY=secrets.token_urlsafe(50),
            BATCHADMIN_LEASE_SECONDS=3,
        )
        site.run("migrate")
        site.run("migrate", "--run-syncdb")
        yield Outside(site, database, proxy)
