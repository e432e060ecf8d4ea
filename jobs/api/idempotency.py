"""Makes a POST with an `Idempotency-Key` take effect once, however often it is sent."""

import hashlib
import json
from collections.abc import Callable
from typing import Any

from django.db import transaction
from django.utils.crypto import salted_hmac
from ninja.responses import NinjaJSONEncoder
from pydantic import TypeAdapter

from jobs.api.auth import Request
from jobs.models import IdempotentResponse
from jobs.operations.refusals import BadParameters

HEADER = "Idempotency-Key"


def once(request: Request, act: Callable[[], Any], schema: Any) -> Any:
    """The action and its answer commit together. A refusal or a crash leaves neither, so the key can be used again."""
    given = request.headers.get(HEADER)
    if not given:
        return act()
    key = hashlib.sha256(ascii((request.auth.user.pk, given)).encode()).hexdigest()
    fingerprint = _fingerprint(request)
    with transaction.atomic():
        # A retry that overtakes its original waits here, on the primary key.
        answer, is_first = IdempotentResponse.objects.get_or_create(key=key, defaults={"request": fingerprint})
        if is_first:
            answer.body = json.dumps(_document(act(), schema), cls=NinjaJSONEncoder)
            answer.save(update_fields=["body"])
    if answer.request != fingerprint:
        message = f"This {HEADER} was used for another request. Give each request a key of its own."
        raise BadParameters({HEADER: message}, code="key_reused")
    return json.loads(answer.body)


def _document(result: Any, schema: Any) -> Any:
    adapter = TypeAdapter(schema)
    return adapter.dump_python(adapter.validate_python(result))


def _fingerprint(request: Request) -> str:
    """Keyed, since a request may hold a secret. A form counts by its content: each try has another boundary."""
    content: Any
    if request.content_type == "multipart/form-data":
        files = [(name, file.name, _digest(file)) for name, several in request.FILES.lists() for file in several]
        content = sorted(request.POST.lists()), files
    else:
        content = request.body
    return salted_hmac(__name__, ascii((request.get_full_path(), content)), algorithm="sha256").hexdigest()


def _digest(file: Any) -> str:
    digest = hashlib.file_digest(file.file, "sha256").hexdigest()
    file.seek(0)
    return digest
