"""What a step does about faults."""

from dataclasses import dataclass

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
    """Try up to `attempts` times in all. The first wait is `backoff` seconds, and each later one twice the last."""

    on: ErrorClasses
    attempts: int = 3
    backoff: float = 1.0
    longest_wait: float = 60.0

    def wait_after(self, error: BaseException, attempt: int) -> float | None:
        """The seconds to wait after `error` ended attempt number `attempt`, or None to give up."""
        if not isinstance(error, self.on) or attempt >= self.attempts:
            return None
        return min(self.backoff * 2.0 ** min(attempt - 1, 32), self.longest_wait)
