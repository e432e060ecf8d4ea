"""These fail if Celery or kombu change what jobs/celery_internals.py and batchadmin/local/broker.py rely on."""

import inspect
import json
import sys

import pytest
from celery.fixups.django import DjangoWorkerFixup
from kombu.transport import pgmq

from batchadmin.celery import app
from batchadmin.local import broker
from tests.support.installation import CHECKOUT
from tests.support.processes import wait_for

PROBE = """
import ctypes, json, threading, time
from pathlib import Path
from celery import Celery, signals
from jobs import celery_internals as internals

app = Celery(broker="memory://")

def parent_death_signal():
    number = ctypes.c_int()
    ctypes.CDLL(None).prctl(2, ctypes.byref(number))  # PR_GET_PDEATHSIG
    return number.value

def note(name, *facts):
    Path("new").with_suffix(f".{name}").write_text(json.dumps(facts))
    Path("new").with_suffix(f".{name}").rename(name)

@app.task(name="look")
def look():
    before = parent_death_signal()
    internals.cancel_parent_death_signal()
    note("child", internals.is_pool_child(), before, parent_death_signal())
    while not Path("main").exists():
        time.sleep(0.05)

@signals.worker_ready.connect
def ready(sender, **_):
    def watch():
        while not (names := internals.running_task_names()):
            time.sleep(0.05)
        note("main", internals.is_pool_child(), internals.concurrency_of(sender), internals.queues_of(sender), names)

    internals.shut_down_quietly(sender)
    threading.Thread(target=watch, daemon=True).start()
    look.apply_async(queue="slow")
"""


def test_a_real_celery_worker_tells_what_we_ask_of_it(install):
    site = install(fresh=True, command=[sys.executable, "-m", "celery"], PYTHONPATH=CHECKOUT)
    (site.cwd / "probe.py").write_text(PROBE)
    worker = site.start("--app=probe", "worker", "--concurrency=2", "--queues=slow")
    child, main = site.cwd / "child", site.cwd / "main"

    wait_for(lambda: worker.poll() is not None or (child.exists() and main.exists()), "the task")
    worker.terminate()

    assert worker.wait(60) == 0
    assert json.loads(child.read_text()) == [True, 9, 0]
    assert json.loads(main.read_text()) == [False, 2, ["slow"], ["look"]]
    assert "Warm shutdown" not in worker.output


def test_celery_reads_the_setting_that_keeps_a_slots_connections_open():
    assert DjangoWorkerFixup(app).db_reuse_max == 10**12


@pytest.mark.parametrize("name", [name for name, member in vars(broker.Channel).items() if inspect.isfunction(member)])
def test_kombu_still_has_the_method_that_the_private_queue_overrides(name):
    ours, theirs = (list(inspect.signature(getattr(each.Channel, name)).parameters) for each in (broker, pgmq))

    assert ours == theirs


def test_kombu_still_has_the_methods_that_the_private_queue_calls():
    assert callable(pgmq.Channel._queue_name)
    assert callable(pgmq.Transport._register_notify_queue)
