"""What a step does about faults."""

import time
from contextlib import suppress
from dataclasses import dataclass
from email.utils import mktime_tz, parsedate_tz

ErrorClasses = type[Exception] | tuple[type[Exception], ...]


@dataclass(frozen=True, slots=True)
class Skip:
    """Set up to `limit` bad records aside, and go on.

    Only faults of the data are skipped, and the errors named in `on`. With `whole_chunk`, a bad record sets its
    entire chunk aside, and the limit counts chunks.
    """

    limit: int
    on: ErrorClasses = ()
    whole_chunk: bool = False


@dataclass(frozen=True, slots=True)
class Retry:
    """Try up to `attempts` times in all. The first wait is `backoff` seconds, and each later one twice the last.

    An HTTP error's `Retry-After` header makes a wait longer, up to `longest_wait`.
    """

    on: ErrorClasses
    attempts: int = 3
    backoff: float = 1.0
    longest_wait: float = 60.0

    def wait_after(self, error: BaseException, attempt: int) -> float | None:
        """The seconds to wait after `error` ended attempt number `attempt`, or None to give up."""
        if not isinstance(error, self.on) or attempt >= self.attempts:
            return None
        return min(max(self.backoff * 2.0 ** min(attempt - 1, 32), wait_asked_by(error)), self.longest_wait)


def wait_asked_by(error: BaseException) -> float:
    """The seconds in an error's `Retry-After`, or 0. requests and httpx give it a response, and urllib headers."""
    headers = getattr(getattr(error, "response", error), "headers", None)
    with suppress(ValueError, OverflowError):
        asked = str(headers.get("Retry-After", "") if headers and hasattr(headers, "get") else "")
        moment = parsedate_tz(asked)
        return max(0.0, mktime_tz(moment) - time.time() if moment else float(asked))
    return 0.0
