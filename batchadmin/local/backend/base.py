"""Django's PostgreSQL backend, which starts the private server when a connection is first wanted, or after a crash."""

from collections.abc import Iterable
from typing import Any

from django.db.backends.postgresql import base, client

from batchadmin.local.cluster import PORT, USER
from batchadmin.local.postgres import private_postgres


class DatabaseClient(client.DatabaseClient):
    def runshell(self, parameters: Iterable[str]) -> None:
        self.connection.ensure_connection()
        super().runshell(parameters)


class DatabaseWrapper(base.DatabaseWrapper):
    client_class = DatabaseClient

    def __init__(self, settings_dict: dict[str, Any], *args: Any, **kwargs: Any) -> None:
        settings_dict.update(HOST=str(private_postgres().host), PORT=PORT, USER=USER)
        super().__init__(settings_dict, *args, **kwargs)

    def get_new_connection(self, conn_params: dict[str, Any]) -> Any:
        private_postgres().use()
        return super().get_new_connection(conn_params)
