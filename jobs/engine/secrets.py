"""Secret parameters: encrypted at rest, and blanked out of whatever a run leaves behind."""

import base64
import json
import logging
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any
from urllib.parse import quote, quote_plus

from django.conf import settings
from django.utils.crypto import salted_hmac

from jobs.definition.errors import JobError

if TYPE_CHECKING:
    from cryptography.fernet import MultiFernet

MASK = "••••••"


def seal(secret: str) -> dict[str, str]:
    return {"secret": _cipher().encrypt(secret.encode()).decode()}


def is_sealed(stored: Any) -> bool:
    return isinstance(stored, dict) and "secret" in stored


def unseal(name: str, stored: Mapping[str, str]) -> str:
    from cryptography.fernet import InvalidToken

    try:
        return _cipher().decrypt(stored["secret"]).decode()
    except InvalidToken:
        raise JobError(
            f"The secret {name} was stored under another SECRET_KEY. Give every process the same key, "
            "or restart and enter the secret again."
        ) from None


class Redactor:
    """Blanks secrets out of text, also as they look inside a URL, a repr or JSON."""

    def __init__(self, secrets: Iterable[str] = ()) -> None:
        spellings = {
            spelling
            for secret in secrets
            if secret
            for spelling in (secret, quote(secret), quote(secret, safe=""), quote_plus(secret), *_escaped(secret))
        }
        longest_first = sorted(spellings, key=len, reverse=True)
        self._pattern = re.compile("|".join(map(re.escape, longest_first))) if spellings else None

    def __bool__(self) -> bool:
        return self._pattern is not None

    def __call__(self, text: str) -> str:
        return self._pattern.sub(MASK, text) if self._pattern else text

    def within(self, value: Any) -> Any:
        """A JSON value, with its texts blanked."""
        if isinstance(value, dict):
            return {self(key): self.within(member) for key, member in value.items()}
        if isinstance(value, list):
            return list(map(self.within, value))
        return self(value) if isinstance(value, str) else value

    def fields(self, fields: Mapping[str, str]) -> dict[str, str]:
        return {str(name): self(str(text)) for name, text in fields.items()}


class _Blanking(logging.Handler):
    """Changes each record in place, for the handlers that come after it."""

    def __init__(self, redact: Redactor) -> None:
        super().__init__()
        self._redact = redact

    def emit(self, record: logging.LogRecord) -> None:
        with suppress(Exception):  # The next handler reports a message that cannot be formatted.
            text = self._redact(self.format(record))
            record.msg, record.args, record.exc_info, record.exc_text, record.stack_info = text, (), None, None, None


@contextmanager
def blanking_logs(redact: Redactor) -> Iterator[None]:
    root, handler = logging.getLogger(), _Blanking(redact)
    if redact:
        root.handlers.insert(0, handler)
    try:
        yield
    finally:
        root.removeHandler(handler)


def _escaped(secret: str) -> tuple[str, ...]:
    return repr(secret)[1:-1], repr(secret.encode())[2:-1], json.dumps(secret)[1:-1]


def _cipher() -> "MultiFernet":
    # Most commands meet no secret, and should not wait for this import.
    from cryptography.fernet import Fernet, MultiFernet

    keys = (
        salted_hmac("jobs.secrets", "parameters", secret=key, algorithm="sha256").digest()
        for key in (settings.SECRET_KEY, *settings.SECRET_KEY_FALLBACKS)
    )
    return MultiFernet([Fernet(base64.urlsafe_b64encode(key)) for key in keys])
