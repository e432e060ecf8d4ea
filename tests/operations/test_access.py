import pytest
from django.contrib.auth.models import Group, User
from django.core.files.uploadedfile import SimpleUploadedFile

from jobs import InputFile, InputFolder, Job, tasklet
from jobs.models import AuditEntry, JobExecution
from jobs.operations import control
from jobs.operations.access import Actor
from jobs.operations.inputs.files import upload
from jobs.operations.launch import launch
from jobs.operations.refusals import BadParameters, Forbidden, NotFound
from jobs.operations.restart import restart

pytestmark = pytest.mark.django_db


def member(name, *groups):
    user = User.objects.create(username=name)
    user.groups.set(Group.objects.get_or_create(name=group)[0] for group in groups)
    return Actor.of(user)


@pytest.fixture(autouse=True)
def _jobs():
    class Work(Job):
        source: InputFile | None
        folder: InputFolder | None

        @tasklet()
        def work(self):
            pass

    class Open(Work, name="open"):
        pass

    class Payroll(Work, name="payroll", groups=["Finance"]):
        pass


def test_a_viewer_cannot_operate():
    viewer, execution = member("vi", "Viewer"), launch(Actor("code"), "open", inline=True)

    for action in (restart, control.stop, control.abandon):
        with pytest.raises(Forbidden, match="add you to Operator"):
            action(viewer, execution)
    with pytest.raises(Forbidden):
        launch(viewer, "open", new=True)

    assert viewer.execution(execution.pk) == JobExecution.objects.get(status="QUEUED")


def test_a_job_that_is_limited_to_groups_does_not_exist_for_others():
    outsider, insider = member("out", "Operator"), member("in", "Operator", "Finance")
    execution = launch(insider, "payroll", inline=True)

    for attempt in (lambda: launch(outsider, "payroll"), lambda: control.stop(outsider, execution)):
        with pytest.raises(NotFound):
            attempt()

    assert ("payroll" in [job.name for job in outsider.jobs()], outsider.executions().count()) == (False, 0)


def test_every_action_is_in_the_audit_trail():
    operator = member("op", "Operator")
    first = launch(operator, "open", inline=True)
    control.stop(operator, first)
    second = restart(operator, first, inline=True)
    control.stop(operator, second, force=True)
    control.abandon(operator, second, "Not needed.")

    assert list(AuditEntry.objects.order_by("id").values_list("actor", "action", "execution_number")) == [
        *[("op", "launch", first.pk), ("op", "stop", first.pk), ("op", "restart", second.pk)],
        *[("op", "force stop", second.pk), ("op", "abandon", second.pk)],
    ]


@pytest.mark.parametrize(
    ("name", "path"),
    [
        *[
            ("source", path)
            for path in ("{root}/private.csv", "../private.csv", "link.csv", "{root}/in-too/a.csv", "/none")
        ],
        *[("folder", path) for path in ("{root}", "{root}/*.csv", "{root}/in", "*/../../*.csv")],
    ],
)
def test_a_users_path_must_resolve_inside_the_input_folders(settings, tmp_path, csv_file, name, path):
    settings.BATCHADMIN_INPUT_DIRS = [csv_file([1], "in/a.csv").parent]
    csv_file([1], "in-too/a.csv"), csv_file([1], "in/sub/b.csv")
    (tmp_path / "in/link.csv").symlink_to(csv_file([2], "private.csv"))
    operator = member("op", "Operator")

    with pytest.raises(BadParameters, match="must lie in one of the server's input folders"):
        launch(operator, "open", {name: path.format(root=tmp_path)})

    assert launch(operator, "open", {name: "a.csv"}, inline=True).inputs.get().name == "a.csv"


def test_with_no_input_folders_a_user_can_name_no_path(csv_file):
    with pytest.raises(BadParameters, match="BATCHADMIN_INPUT_DIRS"):
        launch(member("op", "Operator"), "open", {"source": str(csv_file([1]))})


def test_a_stored_file_can_be_named_only_by_those_who_may_see_it():
    owner, other = member("owner", "Operator", "Finance"), member("other", "Operator")
    reference = upload(owner, SimpleUploadedFile("pay.csv", b"secret"))
    execution = launch(owner, "payroll", {"source": reference}, inline=True)

    with pytest.raises(BadParameters, match="no longer stored"):
        launch(other, "open", {"source": reference})
    with pytest.raises(NotFound):
        launch(other, "open", {"source": f"execution:{execution.pk}"})
