import os
import shutil
import tempfile
from pathlib import Path

import psycopg
import pytest
import rattler

from batchadmin.local import programs


def fake_server(folder, version):
    folder.mkdir(parents=True)
    (folder / "postgres").write_text(f"#!/bin/sh\necho 'postgres (PostgreSQL) {version}'\n")
    (folder / "postgres").chmod(0o755)
    return folder


@pytest.fixture
def on_this_machine(monkeypatch):
    folders = []
    monkeypatch.setattr(programs, "_on_this_machine", lambda: folders)
    return folders


def test_new_data_gets_the_first_supported_server_and_old_data_its_own_version(on_this_machine, tmp_path):
    too_old, newest, older = (fake_server(tmp_path / version, version) for version in ("12.9", "18beta1", "15.4"))
    on_this_machine += [tmp_path / "client-only", too_old, newest, older]

    assert programs.find(None, tmp_path, {}) == newest
    assert programs.find(15, tmp_path, {}) == older


def test_a_failed_download_names_the_version_and_the_ways_out(on_this_machine, install, monkeypatch, tmp_path):
    def offline(*_, **__):
        raise RuntimeError("no route")

    monkeypatch.setattr(rattler, "solve", offline)
    monkeypatch.setattr(programs, "ROOT_DOWNLOADS", tmp_path)
    site = install(fresh=True, home=tmp_path)

    with pytest.raises(psycopg.OperationalError, match=r"(?s)PostgreSQL 17 .* no route.* DATABASE_URL"):
        site.postgres.use()


@pytest.mark.skipif(os.environ.get("CI") != "true", reason="It downloads PostgreSQL, so it runs with CI=true only.")
def test_a_machine_with_no_postgresql_gets_conda_forges(on_this_machine, install, monkeypatch, request, tmp_path):
    downloads = Path(tempfile.mkdtemp())
    downloads.chmod(0o755)
    request.addfinalizer(lambda: shutil.rmtree(downloads))
    monkeypatch.setattr(programs, "ROOT_DOWNLOADS", downloads)
    site = install(fresh=True, home=tmp_path)

    site.postgres.use()
    site.run("job", "run", "uppercase_words", "words=a")

    assert site.sql("SELECT current_setting('server_version_num')::int / 10000") == [(17,)]
    site.close()
