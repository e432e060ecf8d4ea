"""A project whose router sends every read to a replica, as in Django's manual."""

import io

import pytest
from django.apps import apps
from django.contrib.auth.models import Group, User
from django.core.management import CommandError, call_command

from jobs import by_range
from jobs.operations.access import Actor, Permission
from tests.support.host import ADD_MEMBER, crawl
from tests.support.processes import wait_for
from tests.testapp.models.engine import Owner

SETTINGS = """
class Router:
    def db_for_read(self, model, **hints):
        return "replica"

    def db_for_write(self, model, **hints):
        return "default"

DATABASES["replica"] = {**DATABASES["default"], "NAME": "replica", "ATOMIC_REQUESTS": False}
DATABASE_ROUTERS = [Router()]
SESSION_ENGINE = "django.contrib.sessions.backends.signed_cookies"
"""
JOBS = """
command_job("reorder", name="limited", groups=["Admin"])
"""
ADD_MEMBERS = ADD_MEMBER.replace("Group.objects", 'Group.objects.using("default")')
ADD_MEMBERS += ADD_MEMBERS.replace("admin@", "newcomer@")


@pytest.mark.long
def test_every_face_and_process_works_while_the_replica_is_far_behind(host):
    host.sql("CREATE DATABASE replica")
    host.add_the_app({"mysite/settings.py": SETTINGS, "shop/batch.py": JOBS})
    host.shell(ADD_MEMBERS)
    # It has only what the project's own login needs: one user, who is in no group yet. Reading our tables fails.
    host.sql("DROP DATABASE replica")
    host.sql("CREATE DATABASE replica TEMPLATE shop")
    tables = host.sql("SELECT string_agg(tablename, ',') FROM pg_tables WHERE tablename ^@ 'batch_'", database="shop")
    host.sql(
        f"DROP TABLE {tables[0][0]}; DELETE FROM shop_member_groups; DELETE FROM shop_member WHERE email ^@ 'new'",
        database="replica",
    )
    (host.cwd / "stock.csv").write_text("code,stock\nA,2\nB,none\n")

    host.manage("job", "run", "load_stock", "source=stock.csv")
    corrected = host.manage("job", "skips", "1").stdout.replace("B,none", "B,9")
    host.manage("job", "replay", "1", "-", input=corrected)
    program = host.program("newcomer@example.com")
    processes = [*host.start_worker_and_scheduler(), host.serve()]
    host.complete(program, "load_stock", files={"source": ("more.csv", io.BytesIO(b"code,stock\nC,3\nD,none\n"))})
    made = program.post(f"{host.url}/batch/api/v1/schedules", json={"job": "limited", "cron": "0 0 1 1 *"})
    assert made.status_code == 201, made.text
    host.sql("UPDATE batch_storedschedule SET cron = '* * * * *', next_at = now()", database="shop")
    fired = "SELECT FROM batch_jobexecution WHERE job_name = 'limited' AND status = 'COMPLETED'"
    wait_for(lambda: host.sql(fired, database="shop"), "the schedule's run")
    assert "revoked" in host.manage("apitoken", "revoke", "1").stdout

    assert host.sql("SELECT code FROM shop_product ORDER BY 1", database="shop") == [("A",), ("B",), ("C",)]
    browser = host.browser()
    assert {"/batch/jobs/limited/", "/batch/executions/3/", "/batch/skips/"} <= crawl(browser, host.url)
    assert "permissions of newcomer@example.com" in browser.get(f"{host.url}/batch/schedules/1/").text
    assert not any("does not exist" in process.output for process in processes)


class ToAMissingReplica:
    def db_for_read(self, model, **hints):
        return "replica"


class ToAnotherPrimary:
    def db_for_write(self, model, **hints):
        return "primary"


def test_no_model_of_the_repository_is_read_from_a_replica(settings):
    settings.DATABASE_ROUTERS = [ToAMissingReplica()]

    models = list(apps.get_app_config("batch").get_models())

    assert {manager.all().db for model in models for manager in (*model._meta.managers, model._base_manager)} == {
        "default"
    }


def test_ranges_are_planned_on_the_primary_so_that_they_hold_its_newest_rows(settings, db):
    Owner.objects.bulk_create(Owner(id=number) for number in range(1, 5))
    settings.DATABASE_ROUTERS = [ToAMissingReplica()]

    assert by_range(Owner, parts=2).plan(None) == [[None, 2], [2, 4]]


@pytest.mark.parametrize("active", [True, False])
@pytest.mark.parametrize("superuser", [True, False])
def test_permissions_are_what_django_would_find_on_the_primary(settings, db, active, superuser):
    settings.AUTHENTICATION_BACKENDS = ["django.contrib.auth.backends.ModelBackend"]
    user = User.objects.create(username="ann", is_active=active, is_superuser=superuser)
    user.groups.add(Group.objects.get(name="Viewer"))
    user.user_permissions.add(Group.objects.get(name="Admin").permissions.get(codename="operate"))
    expected = [User.objects.get(pk=user.pk).has_perm(each.value) for each in Permission]
    settings.DATABASE_ROUTERS = [ToAMissingReplica()]

    assert [Actor.of(user).may(each) for each in Permission] == expected


def test_a_router_that_would_write_the_repository_elsewhere_is_refused_with_the_cure(settings):
    settings.DATABASE_ROUTERS = [ToAnotherPrimary()]

    with pytest.raises(CommandError, match=r'(?s)to "primary".*Have db_for_write return "default"'):
        call_command("job", "list", skip_checks=False)
