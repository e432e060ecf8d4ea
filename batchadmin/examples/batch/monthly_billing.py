import random
from datetime import date, datetime, timedelta
from decimal import Decimal
from typing import Any

from django.db.models import Count, QuerySet, Sum

from batchadmin.examples.models import Call, Statement
from jobs import Job, Pipeline, by_range, chunked, decider, parallel, param, tasklet
from jobs.readers import QueryReader
from jobs.writers import CsvWriter, ExcelWriter, ModelWriter

CALLS = 20_000
SUBSCRIBERS = 400
PER_MINUTE = {False: Decimal("0.05"), True: Decimal("0.90")}
UNUSUAL_TOTAL = 55


def as_month(text: str) -> str:
    """One spelling for each month, so that 2026/1 and 2026-01 are the same instance."""
    try:
        return datetime.strptime(text.replace("/", "-"), "%Y-%m").date().isoformat()[:7]  # noqa: DTZ007
    except ValueError:
        raise ValueError(f'"{text}" is not a year and a month, such as 2026-12.') from None


def price(call: dict[str, Any]) -> dict[str, Any]:
    minutes = -(-call["seconds"] // 60)
    return {"id": call["id"], "cost": minutes * PER_MINUTE[call["abroad"]]}


class MonthlyBilling(Job, name="monthly_billing", independent=True):
    """Price a month's calls, and issue the statements.

    It shows partitions, parallel steps and a decider. Having no telephone network, it makes up the calls itself.
    """

    month: str = param(help="Such as 2026-12.", clean=as_month)

    def calls(self) -> QuerySet[Call]:
        first = date.fromisoformat(f"{self.month}-01")
        return Call.objects.filter(day__year=first.year, day__month=first.month)

    def statements(self) -> QuerySet[Statement, Any]:
        return Statement.objects.filter(month=self.month).order_by("subscriber").values("subscriber", "calls", "total")

    @tasklet(atomic=True)
    def collect_calls(self) -> None:
        """Make up the month's calls, unless they are there."""
        if not self.calls().exists():
            first, dice = date.fromisoformat(f"{self.month}-01"), random.Random(self.month)  # noqa: S311
            Call.objects.bulk_create(
                Call(
                    subscriber=dice.randint(1, SUBSCRIBERS),
                    day=first + timedelta(days=dice.randrange(28)),
                    seconds=int(dice.expovariate(1 / 240)) + 1,
                    abroad=dice.random() < 0.1,
                )
                for _ in range(CALLS)
            )

    @chunked(partitions=by_range(calls, parts=4))
    def price_calls(self) -> Pipeline:
        calls = self.partition.filter(self.calls()).values("id", "seconds", "abroad")
        writer = ModelWriter(Call, update_only=True, fields=["cost"])
        return Pipeline(reader=QueryReader(calls), processor=price, writer=writer)

    @chunked()
    def issue_statements(self) -> Pipeline:
        totals = self.calls().values("subscriber").annotate(calls=Count("id"), total=Sum("cost"))
        writer = ModelWriter(Statement, key=["month", "subscriber"])
        return Pipeline(reader=QueryReader(totals), processor=lambda row: {**row, "month": self.month}, writer=writer)

    @chunked()
    def sum_up_days(self) -> Pipeline:
        days = self.calls().values("day").annotate(calls=Count("id"), revenue=Sum("cost")).order_by("day")
        return Pipeline(reader=QueryReader(days), writer=CsvWriter(self.output("days.csv")))

    @decider()
    def check_totals(self) -> str:
        return "UNUSUAL" if self.statements().filter(total__gt=UNUSUAL_TOTAL).exists() else "NORMAL"

    @chunked()
    def list_unusual(self) -> Pipeline:
        unusual = self.statements().filter(total__gt=UNUSUAL_TOTAL)
        return Pipeline(reader=QueryReader(unusual), writer=CsvWriter(self.output("unusual.csv")))

    @chunked()
    def report(self) -> Pipeline:
        writer = ExcelWriter(self.output("statements.xlsx"), sheet=self.month)
        return Pipeline(reader=QueryReader(self.statements()), writer=writer)

    flow = [
        collect_calls,
        price_calls,
        parallel(issue_statements, sum_up_days),
        check_totals,
        check_totals.on("UNUSUAL").to(list_unusual, report),
        check_totals.on("NORMAL").to(report),
    ]
