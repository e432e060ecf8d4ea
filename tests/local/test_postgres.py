import os
import shutil
import signal
import stat
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from tests.support.installation import CHECKOUT
from tests.support.probe import APP, numbers
from tests.support.processes import is_alive, wait_for

pytestmark = pytest.mark.long

as_root = pytest.mark.skipif(os.geteuid() != 0, reason="Only root can show this.")


def postmaster(site):
    return psutil.Process(int((site.postgres.cluster.data / "postmaster.pid").read_text().split()[0]))


def is_running(site):
    return site.postgres.cluster.is_running()


def test_simultaneous_first_commands_all_work_and_the_last_stops_the_server(install):
    site = install(fresh=True, apps=[APP])

    commands = [site.start("job", "run", "touch") for _ in range(6)]

    assert [command.wait(120) for command in commands] == [0] * 6
    assert not is_running(site)
    assert len(numbers(site)) == 6


@pytest.mark.parametrize(
    "command", ["--help", "check", "job --help", "job list", "up --help", "makemigrations --check"]
)
def test_a_command_that_needs_no_database_makes_none(install, command):
    site = install(fresh=True)

    assert site.run(*command.split()).stderr == ""
    assert not site.postgres.cluster.folder.exists()


def test_the_server_stays_for_as_long_as_anyone_uses_it(install):
    site = install()
    scheduler = site.start("scheduler")
    wait_for((site.postgres.cluster.data / ".s.PGSQL.5432").exists)
    server = postmaster(site)

    site.run("job", "history")
    assert is_alive(server)

    scheduler.terminate()
    assert scheduler.wait(90) == 0
    assert not is_running(site)


def test_a_server_left_by_a_killed_command_is_adopted_and_then_stopped(install):
    site = install()
    console = site.start("serve", "--port=0")
    server = postmaster(site)
    os.killpg(console.pid, signal.SIGKILL)  # All at once: it may still be forking.
    console.wait()
    assert is_alive(server)

    site.run("job", "history")

    wait_for(lambda: not is_alive(server))


def test_a_killed_server_is_started_again_with_its_data_even_if_its_process_id_is_reused(install):
    site = install(apps=[APP])
    site.run("job", "run", "touch")
    before, server = numbers(site), postmaster(site)
    server.send_signal(signal.SIGKILL)
    wait_for(lambda: not is_running(site))
    data = site.postgres.cluster.data
    owner = {"user": data.stat().st_uid} if os.geteuid() == 0 else {}
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, **owner) as stranger:
        pid_file = data / "postmaster.pid"
        pid_file.write_text(pid_file.read_text().replace(str(server.pid), str(stranger.pid), 1))

        assert numbers(site) == before
        assert stranger.poll() is None


def test_the_server_is_private_and_durable(install):
    site = install()

    assert site.sql("SELECT current_setting('listen_addresses'), current_setting('fsync')") == [("", "on")]
    assert stat.S_IMODE(site.postgres.cluster.data.stat().st_mode) == 0o700
    assert postmaster(site).uids().effective != 0


def test_the_database_folds_the_case_of_any_alphabet(install):
    assert install().sql("SELECT upper('élan жук')") == [("ÉLAN ЖУК",)]


def test_a_long_home_with_spaces_and_quotes_under_a_closed_folder_works(install, tmp_path):
    tmp_path.chmod(0o700)
    site = install(fresh=True, apps=[APP], home=tmp_path / ('Zoë\'s "data", $HOME ' + "x" * 120))
    worker = site.start("worker", "--concurrency=1")

    site.run("job", "run", "touch", "--queue")

    assert numbers(site) == [worker.pool_children()[0].pid]
    assert stat.S_IMODE(tmp_path.stat().st_mode) == 0o700


def test_a_server_that_cannot_start_says_why(install):
    site = install()
    with (site.postgres.cluster.data / "postgresql.conf").open("a") as conf:
        conf.write("shared_buffers = plenty\n")

    message = site.run("job", "history", expect=1).stderr

    assert "did not start" in message
    assert "shared_buffers" in message
    assert "Traceback" not in message


def test_a_copy_of_a_stopped_home_is_a_backup(install, tmp_path):
    site = install(apps=[APP])
    site.run("job", "run", "touch")
    site.run("job", "run", "people_etl", "source=sample")
    restored = tmp_path / "restored"
    restored.mkdir()

    subprocess.run(["tar", "-czf", tmp_path / "backup.tar.gz", "-C", site.home, "."], check=True)
    subprocess.run(["tar", "-xzf", tmp_path / "backup.tar.gz", "-C", restored], check=True)

    copy = install(fresh=True, apps=[APP], home=restored)
    assert copy.run("job", "output", 2, "ages.csv").stdout == site.run("job", "output", 2, "ages.csv").stdout != ""
    assert (restored / "secret_key").read_text() == (site.home / "secret_key").read_text()
    assert numbers(copy) == numbers(site)


@pytest.fixture
def nobody():
    """Options for `install` that run a copy of the project as an unprivileged user."""
    folder = Path(subprocess.check_output(["mktemp", "-d"], text=True).strip())
    for package in ("batchadmin", "jobs"):
        shutil.copytree(CHECKOUT / package, folder / package)
    for path in (folder, *folder.rglob("*")):
        os.chown(path, 65534, 65534)
    popen = {"user": 65534, "group": 65534, "extra_groups": [], "cwd": folder}
    env = {"PYTHONPATH": str(Path(psutil.__file__).parents[1]), "HOME": str(folder)}
    # This interpreter may be inside root's home, and the system's then has to do.
    for python in (sys.executable, f"/usr/bin/python3.{sys.version_info.minor}"):
        probe = ["env", python, "-c", "import psycopg"]
        if subprocess.run(probe, env=env, capture_output=True, check=False, **popen).returncode == 0:
            yield {"command": [python, "-m", "batchadmin"], "popen": popen, "home": folder / "my home", **env}
            break
    else:
        shutil.rmtree(folder)
        pytest.skip("An unprivileged user cannot read this Python environment.")
    shutil.rmtree(folder)


@as_root
def test_everything_runs_for_an_unprivileged_user(nobody, install):
    site = install(fresh=True, **nobody)
    console = site.up()

    site.run("job", "run", "uppercase_words", "words=a", "--queue")

    assert postmaster(site).uids().effective == 65534
    console.process.press_ctrl_c()
    assert console.process.wait(90) == 0
    assert not is_running(site)
