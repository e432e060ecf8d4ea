"""How far a step has come, and how fast."""

from dataclasses import dataclass

from jobs.console import formats
from jobs.models import Status, StepExecution


@dataclass(frozen=True, slots=True)
class Progress:
    step: StepExecution

    @property
    def read(self) -> int:
        return self.step.read + self.step.read_pending

    @property
    def percent(self) -> int | None:
        """None if the reader cannot tell how much there is."""
        return None if self.step.progress is None else int(self.step.progress * 100)

    @property
    def rate(self) -> float | None:
        """Records a second, in this attempt."""
        duration, read = self.step.duration, self.read - self.step.read_before
        return read / duration.total_seconds() if duration and read > 0 else None

    @property
    def speed(self) -> str:
        if not self.rate:
            return ""
        return f"{self.rate:,.0f}/s" if self.rate >= 10 else f"{self.rate:.2g}/s"

    @property
    def seconds_left(self) -> float | None:
        share = self.step.progress
        if self.step.status != Status.RUNNING or not share or share >= 1 or not self.rate:
            return None
        return self.read * (1 - share) / share / self.rate

    @property
    def widths(self) -> list[tuple[str, str]]:
        """The tone and the width of the written, filtered and skipped parts of a bar that stands for the input."""
        step = self.step
        scale = 100 * (step.progress or 1) / (step.read or 1)
        parts = (("good", step.written), ("plain", step.filtered), ("warn", step.skipped))
        return [(tone, f"{count * scale:.2f}%") for tone, count in parts if count]

    @property
    def time_split(self) -> list[tuple[str, str, int]]:
        """Each phase, with its tone and its percentage of the time."""
        phases = {"read": "live", "process": "held", "write": "good"}
        seconds = {phase: getattr(self.step, f"{phase}_seconds") for phase in phases}
        total = sum(seconds.values())
        return [(phase, tone, round(100 * seconds[phase] / total)) for phase, tone in phases.items() if total > 0]

    def __str__(self) -> str:
        left = self.seconds_left
        parts = (
            f"{formats.counted(self.read, 'record')} read",
            "" if self.percent is None else f"{self.percent}%",
            "not committed until the end" if self.step.read_pending else "",
            self.speed,
            "" if left is None else f"about {formats.span(_rounded(left))} left",
        )
        return " · ".join(filter(None, parts))


def _rounded(seconds: float) -> float:
    """An estimate of many minutes is not good to the second."""
    return round(seconds / 60) * 60 if seconds > 180 else max(round(seconds), 1)
