from datetime import timedelta

import pytest
from django.db.models import F

from jobs.api import launching
from jobs.models import AuditEntry, IdempotentResponse, JobExecution
from jobs.operations.retention import prune
from tests.support.defining import OPERATOR, Fuse, at_once

KEY = {"Idempotency-Key": "a key"}
LAUNCH = "/jobs/wages/launch?new=true"


def test_a_retry_gets_the_first_answer_and_does_nothing_more(api, upload, history):
    for path, body, status in [
        (LAUNCH, lambda: {"source": upload("1,a"), "key": "hunter22"}, 201),
        (f"/executions/{history.failed.pk}/restart?skip_limit=9", dict, 201),
        (f"/executions/{history.queued.pk}/stop", dict, 200),
        (f"/executions/{history.done.pk}/skips/dismiss", lambda: {"reason": "No."}, 200),
        ("/schedules", lambda: {"job": "uppercase_words", "cron": "0 1 * * *", "values": {"words": "a"}}, 201),
        (f"/triggers/{history.path['trigger']}/pause", dict, 200),
    ]:
        key = {"Idempotency-Key": path}
        first = api.post(path, body(), status, **key)
        audited = AuditEntry.objects.count()

        assert api.post(path, body(), status, **key) == first
        assert AuditEntry.objects.count() == audited
    assert "hunter22" not in str(list(IdempotentResponse.objects.values()))


def test_a_key_stands_for_one_request_of_one_user(api, caller, upload):
    api.post(LAUNCH, {"source": upload("1,a")}, 201, **KEY)

    assert api.post(LAUNCH, {"source": upload("2,b")}, 422, **KEY)["error"] == "key_reused"
    caller("Operator", "Payroll").post(LAUNCH, {"source": upload("1,a")}, 201, **KEY)
    assert JobExecution.objects.count() == 2


def test_neither_a_refusal_nor_a_crash_uses_up_the_key(api, upload, monkeypatch):
    api.post(LAUNCH, {}, 422, **KEY)
    with monkeypatch.context() as patch, pytest.raises(RuntimeError):  # noqa: PT012
        patch.setattr(launching, "document_of", Fuse())
        api.post(LAUNCH, {"source": upload("1,a")}, **KEY)

    api.post(LAUNCH, {"source": upload("1,a")}, 201, **KEY)

    assert JobExecution.objects.count() == 1


@pytest.mark.django_db(transaction=True)
def test_simultaneous_tries_launch_once(api, upload):
    answers = at_once([lambda: api.post(LAUNCH, {"source": upload("1,a")}, 201, **KEY)["id"]] * 6)

    assert answers == [JobExecution.objects.get().pk] * 6


def test_an_answer_is_kept_for_a_day(api, upload):
    api.post(LAUNCH, {"source": upload("1,a")}, 201, **KEY)

    for hours, left in ((23, 1), (2, 0)):
        IdempotentResponse.objects.update(created_at=F("created_at") - timedelta(hours=hours))
        prune(OPERATOR, None)
        assert IdempotentResponse.objects.count() == left
