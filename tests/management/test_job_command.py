import json
import signal
import subprocess

import pytest
from django.core.management import call_command

from jobs import InputFile, Job, Pipeline, Skip, chunked, param, tasklet
from jobs.models import JobExecution
from jobs.readers import CsvReader
from jobs.writers import CsvWriter, ModelWriter
from tests.support.defining import Line, numbers
from tests.testapp.models.engine import Row

pytestmark = pytest.mark.django_db(transaction=True)


@pytest.fixture
def job(capfd):
    """Runs a subcommand, and returns its exit code, its standard output and its standard error."""

    class Load(Job, name="load"):
        """Load some rows."""

        source: InputFile = param(help="The rows")
        tags: list[str] = param(default=["a"], identifying=False)

        @chunked(size=2, skip=Skip(limit=1))
        def load(self):
            return Pipeline(reader=CsvReader(self.source, Line), writer=ModelWriter(Row))

        @tasklet()
        def chatter(self):
            print("from the job")  # noqa: T201
            subprocess.run(["echo", "from its subprocess"], check=True)
            self.log.info("tags: %s", self.tags)

        @chunked()
        def export(self):
            return Pipeline(reader=Row.objects.values("number"), writer=CsvWriter(self.output("rows.csv")))

    def run(*arguments):
        code = 0
        try:
            call_command("job", *map(str, arguments))
        except SystemExit as stopped:
            code = stopped.code
        return code, *capfd.readouterr()

    return run


def last_id():
    return JobExecution.objects.latest("id").pk


def test_with_json_standard_output_holds_one_document_and_nothing_else(job, csv_file):
    code, out, err = job("run", "load", "--json", f"source={csv_file([1, 'x,t', 3])}", "tags=b", "tags=c")

    document = json.loads(out)
    assert (code, document["id"], document["job"], document["status"]) == (0, last_id(), "load", "COMPLETED")
    counts = {"name": "load", "status": "COMPLETED", "read": 3, "written": 2, "filtered": 0, "skipped": 1}
    assert counts.items() <= document["steps"][0].items()
    assert ("from the job" in err, "from its subprocess" in err) == (True, True)
    assert json.loads(job("show", last_id(), "--json")[1]) == document
    assert "chatter: tags: ['b', 'c']" in job("show", f"#{last_id()}", "--log")[1]


def test_a_failed_run_exits_1_and_a_restart_reports_the_instances_totals(job, csv_file, caplog):
    code, out, _ = job("run", "load", f"source={csv_file([1, 2, 'x,t', 'y,t', 5])}")
    assert (code, "This is skip 2" in caplog.text) == (1, False)
    assert "Failed in load at line 5 of rows.csv. 2 records are committed; a restart continues at line 4." in out
    assert 'rows.csv, line 5: number is "y", which is not a whole number. This is skip 2' in out
    assert "Traceback" not in out

    code, out, _ = job("restart", last_id(), f"source={csv_file([1, 2, 3, 4, 5])}", "--json")

    assert (code, json.loads(out)["steps"][0]["written"], numbers()) == (0, 5, [1, 2, 3, 4, 5])
    assert job("output", last_id(), "rows.csv")[1].split()[1:] == ["1", "2", "3", "4", "5"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "laod"], "Did you mean load?"),
        (["run", "load"], "source is required"),
        (["run", "load", "rows.csv"], "name=value"),
        (["run", "load", "source=/no/such.csv"], "No such file or directory"),
        (["run", "load", "source=/"], "is not a file"),
        (["show", "404"], "There is no execution #404"),
        (["restart", "9" * 30], "There is no execution"),
    ],
)
def test_a_refusal_exits_2_with_a_message_and_makes_nothing(job, arguments, message):
    code, out, err = job(*arguments)
    assert (code, out, message in err) == (2, "", True)

    code, out, _ = job(*arguments, "--json")

    assert (code, message in json.loads(out)["message"], JobExecution.objects.count()) == (2, True, 0)


def test_a_completed_instance_is_refused_unless_it_is_asked_for_as_new(job, csv_file):
    source = f"source={csv_file([1])}"
    job("run", "load", source)
    first = last_id()

    code, out, _ = job("run", "load", source, "--json")
    assert (code, json.loads(out)["error"], json.loads(out)["execution"]) == (2, "already_complete", first)

    assert (job("run", "load", source, "--new")[0], job("restart", first, "--new")[0], numbers()) == (0, 0, [1, 1, 1])


def test_a_queued_run_can_be_stopped_and_abandoned(job, csv_file, monkeypatch):
    monkeypatch.setattr("jobs.engine.claims.dispatch._send", len)
    code, _, err = job("run", "load", f"source={csv_file([1])}", "--detach")
    assert (code, "No worker is running" in err, job("abandon", last_id())[0]) == (0, True, 2)

    statuses = [json.loads(job(action, last_id(), "--json")[1])["status"] for action in ("stop", "abandon")]

    assert statuses == ["STOPPED", "ABANDONED"]


def test_history_lists_the_newest_first_and_filters(job, csv_file):
    job("run", "load", f"source={csv_file([1], 'Monday.csv')}")
    job("run", "load", f"source={csv_file(['x,t', 'y,t'], 'tuesday.csv')}")

    def statuses(*arguments):
        return [each["status"] for each in json.loads(job("history", "--json", *arguments)[1])]

    assert statuses() == statuses("load") == ["FAILED", "COMPLETED"]
    assert statuses("--status", "failed") == statuses("--limit", 1) == ["FAILED"]
    assert statuses("--value", "source=monday.csv") == ["COMPLETED"]
    assert "source=tuesday.csv" in job("history")[1].splitlines()[1]


def test_list_shows_each_job_with_its_parameters(job):
    assert (
        "load  Load some rows.\n  source  file          The rows.\n  tags    list of text  Default: a."
        in job("list")[1]
    )


def test_a_dry_run_says_whether_the_run_would_pass(job, csv_file):
    code, out, _ = job("run", "load", f"source={csv_file([1, 'x,t', 'y,t'])}", "--dry-run")

    assert (code, "rows.csv, line 4: " in out, "A launch would fail." in out, numbers()) == (1, True, True, [])


def test_a_records_text_cannot_steer_the_terminal(job, csv_file):
    out = job("run", "load", f"source={csv_file(['x,t', 'y,t'], chr(27) + '[2J.csv')}")[1]

    assert ("\x1b" in out, "\\x1b[2J.csv" in out) == (False, True)


@pytest.mark.parametrize(("presses", "status", "told"), [(1, "COMPLETED", ["COMPLETED"]), (2, "STOPPED", [])])
def test_ctrl_c_in_the_last_tasklet_leaves_no_run_half_stopped(job, presses, status, told):
    heard = []

    class Task(Job, name="task"):
        @tasklet()
        def work(self):
            for _ in range(presses):
                signal.raise_signal(signal.SIGINT)

        def after_job(self, status):
            heard.append(status)

    assert (json.loads(job("run", "task", "--json")[1])["status"], heard) == (status, told)


def test_a_secret_comes_from_the_environment(job, monkeypatch):
    seen = []

    class Call(Job, name="call"):
        token: str = param(secret=True)

        @tasklet()
        def call(self):
            seen.append(self.token)

    monkeypatch.setenv("CALL_TOKEN", "hunter2")

    assert "Secret: give it as --env token=VARIABLE." in job("list")[1]
    assert (job("run", "call", "--env", "token=CALL_TOKEN")[0], seen) == (0, ["hunter2"])
    code, out, err = job("run", "call", "--env", "token=hunter2")
    assert (code, "not set" in err, "hunter2" in out + err) == (2, True, False)


def test_a_project_without_the_worker_command_is_told_to_start_celery(job, csv_file, monkeypatch):
    monkeypatch.setattr("jobs.conf.get_commands", dict)

    err = job("run", "load", f"source={csv_file([1])}", "--detach")[2]

    assert "Start one with `celery --app YOUR_PROJECT worker`" in err


def test_a_parameter_that_is_typed_as_an_option_gets_a_hint(job):
    code, _, err = job("run", "load", "--source=rows.csv")

    assert (code, "--source is not an option. Give a job's parameters as name=value." in err) == (2, True)


def test_show_gives_the_launch_time_in_the_projects_zone_as_history_does(job, settings):
    settings.TIME_ZONE = "Asia/Tokyo"
    job("run", "uppercase_words", "words=a")

    assert " JST\n" in job("show", JobExecution.objects.get().pk)[1]


def test_read_options_are_given_by_name_and_show_says_how_the_file_was_read(job, csv_file):
    assert job("run", "load", f"source={csv_file(['^1^,a', '', 2])}", "source.quote=^")[0] == 0
    number = JobExecution.objects.get().pk

    shown = " ".join(job("show", number)[1].split())

    assert "How load read rows.csv Records: 2 Lines: 4 = 2 record lines + 1 header line + 1 blank line" in shown
    assert json.loads(job("show", number, "--json")[1])["files"][0]["options"]["quote"] == "^"
