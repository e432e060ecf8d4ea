"""Secret parameters: encrypted at rest, and blanked out of whatever a run leaves behind."""

import base64
import json
import logging
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache, partial
from typing import TYPE_CHECKING, Any
from urllib.parse import quote, quote_plus

from django.conf import settings
from django.utils.crypto import salted_hmac

from jobs.definition.errors import JobError

if TYPE_CHECKING:
    from cryptography.fernet import MultiFernet

MASK = "••••••"
SEALED_IN_TEXT = re.compile("⟦(gAAAAA[0-9A-Za-z_=-]{94,})⟧")  # a Fernet token

_blanking: list["Redactor"] = []


def seal(secret: str) -> dict[str, str]:
    return {"secret": _encrypt(secret)}


def is_sealed(stored: Any) -> bool:
    return isinstance(stored, dict) and "secret" in stored


def unseal(name: str, stored: Mapping[str, str]) -> str:
    secret = _decrypt(stored["secret"])
    if secret is None:
        raise JobError(
            f"The secret {name} was stored under another SECRET_KEY. Give every process the same key, "
            "or restart and enter the secret again."
        )
    return secret


class Redactor:
    """Finds secrets in text, also as they look inside a URL, a repr or JSON, and blanks or encrypts them."""

    def __init__(self, secrets: Iterable[str] = ()) -> None:
        self._spellings: set[str] = set()
        self._pattern = SEALED_IN_TEXT  # Sealing what only looks sealed makes it come back as it was.
        self._seal, self._unseal = cache(_encrypt), cache(self._recover)
        for secret in filter(None, secrets):
            self._learn(secret, quote(secret), quote(secret, safe=""), quote_plus(secret), *_escaped(secret))

    def __call__(self, text: str) -> str:
        return self._pattern.sub(MASK, text)

    def within(self, value: Any) -> Any:
        """A JSON value, with its texts blanked."""
        return _with_texts(value, self)

    def fields(self, fields: Mapping[str, str]) -> dict[str, str]:
        return {str(name): self(str(text)) for name, text in fields.items()}

    def blank(self, record: logging.LogRecord) -> None:
        if not self._spellings:
            return
        try:
            text = logging.Formatter().format(record)
        except Exception:  # noqa: BLE001 - a handler would print the message and its arguments as they are
            text = f"{record.msg} {record.args}"
        # An exception goes either way: an error tracker would send its frames' variables too.
        if record.exc_info or self._pattern.search(text):
            record.msg, record.args = self(text), ()
            record.exc_info = record.exc_text = record.stack_info = None

    def sealed(self, value: Any) -> Any:
        """A copy of a JSON value that a job needs back, with each secret in its texts encrypted in place."""
        return _with_texts(value, partial(self._pattern.sub, lambda match: f"⟦{self._seal(match[0])}⟧"))

    def unsealed(self, value: Any) -> Any:
        return _with_texts(value, partial(SEALED_IN_TEXT.sub, lambda match: self._unseal(match[1])))

    def _recover(self, token: str) -> str:
        secret = _decrypt(token)
        if secret is None:
            raise JobError(
                "An earlier step or attempt kept a secret under another SECRET_KEY. "
                "Add that key to SECRET_KEY_FALLBACKS, and restart."
            )
        self._learn(secret)  # A restart may have brought a new secret, and the old one is still not for showing.
        return secret

    def _learn(self, *spellings: str) -> None:
        self._spellings.update(spellings)
        longest_first = sorted(self._spellings, key=len, reverse=True)
        self._pattern = re.compile("|".join([SEALED_IN_TEXT.pattern, *map(re.escape, longest_first)]))


@contextmanager
def blanking_logs(redact: Redactor) -> Iterator[None]:
    """Blank each log record as it is made, so that no handler of any logger gets the secrets."""
    _blank_new_records()
    _blanking.append(redact)
    try:
        yield
    finally:
        _blanking.remove(redact)


@cache
def _blank_new_records() -> None:
    make_record = logging.getLogRecordFactory()

    def make_blanked(*args: Any, **kwargs: Any) -> logging.LogRecord:
        record = make_record(*args, **kwargs)
        for redact in tuple(_blanking):
            redact.blank(record)
        return record

    logging.setLogRecordFactory(make_blanked)


def _with_texts(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {change(key): _with_texts(member, change) for key, member in value.items()}
    if isinstance(value, list):
        return [_with_texts(member, change) for member in value]
    return change(value) if isinstance(value, str) else value


def _encrypt(secret: str) -> str:
    return _cipher().encrypt(secret.encode()).decode()


def _decrypt(token: str) -> str | None:
    from cryptography.fernet import InvalidToken

    try:
        return _cipher().decrypt(token).decode()
    except InvalidToken:
        return None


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
