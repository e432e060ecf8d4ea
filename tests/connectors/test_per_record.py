import threading
import time
from collections import Counter
from urllib.error import HTTPError

import pytest

from jobs import BadRecord, Retry
from jobs.records.faults import named_record
from jobs.writers import PerRecordWriter
from tests.support.writing import MemoryReceipts, write


def test_a_restart_sends_only_what_had_no_outcome_and_remembers_refusals():
    sent, receipts, down = [], MemoryReceipts(), {"c"}

    def send(record, key):
        sent.append(record + key)
        if record == "b":
            raise BadRecord("No such address.", field="email", cause="Unknown address")
        if record in down:
            raise ConnectionError

    with pytest.raises(ConnectionError) as failure:
        write(PerRecordWriter(send), "abcd", receipts=receipts)
    down.clear()
    refusals = write(PerRecordWriter(send), "abcd", receipts=receipts)

    assert named_record(failure.value) == "2"
    assert sent == ["a0", "b1", "c2", "c2", "d3"]
    assert {index: (str(error), error.field, error.cause) for index, error in refusals.items()} == {
        1: ("No such address.", "email", "Unknown address")
    }


def test_calls_run_side_by_side_and_those_in_flight_are_recorded_when_one_fails():
    together, receipts = threading.Barrier(4, timeout=30), MemoryReceipts()

    def send(record, key):
        together.wait()
        if record == 0:
            raise ConnectionError

    with pytest.raises(ConnectionError):
        write(PerRecordWriter(send, threads=4), range(4), receipts=receipts)

    assert sorted(receipts) == ["1", "2", "3"]


def test_a_failed_call_is_retried_with_its_key_and_a_refusal_is_not():
    calls = Counter()

    def send(record, key):
        calls[key] += 1
        if record == "refused":
            raise BadRecord("No.")
        if calls[key] < 3:
            raise ConnectionError

    refusals = write(PerRecordWriter(send, retry=Retry(Exception, attempts=3, backoff=0)), ["flaky", "refused"])

    assert (calls, list(refusals)) == ({"0": 3, "1": 1}, [1])


def test_a_rate_spaces_calls_across_threads(monkeypatch):
    waits = []

    class Unhurried(threading.Event):
        def wait(self, timeout=None):
            waits.append(timeout)
            return False

    monkeypatch.setattr("jobs.connectors.per_record.Event", Unhurried)

    write(PerRecordWriter(lambda record, key: None, threads=3, rate=0.001), range(4))

    assert [round(wait / 1000) for wait in sorted(waits)] == [0, 1, 2, 3]


def test_every_thread_waits_when_a_service_asks_one_to(monkeypatch, caplog):
    calls, together, told = [], threading.Barrier(2, timeout=30), threading.Event()

    class Telling(threading.Event):
        def wait(self, timeout=None):
            if timeout == 1:
                told.set()
            return super().wait(timeout)

    def send(record, key):
        calls.append(time.monotonic())
        if not told.is_set():
            together.wait()
            if record == 0:
                raise HTTPError("", 429, "", {"Retry-After": "1"}, None)
            told.wait(30)

    monkeypatch.setattr("jobs.connectors.per_record.Event", Telling)

    write(PerRecordWriter(send, threads=2, retry=Retry(OSError, backoff=0)), range(4))

    assert [moment - calls[0] >= 1 for moment in calls[2:]] == [True] * 3
    assert caplog.messages == ["A call failed with HTTPError 429. Trying again in 1 s."]


def test_a_dry_run_sends_nothing():
    sent = []

    write(PerRecordWriter(lambda record, key: sent.append(record)), "ab", dry_run=True)

    assert sent == []
