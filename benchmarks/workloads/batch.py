import csv
import io
import time
from itertools import islice

from batchadmin.examples.batch.import_customers import CustomerRow
from batchadmin.examples.models import Customer
from jobs import InputFile, Job, Pipeline, Skip, by_range, chunked, tasklet
from jobs.readers import CsvReader, QueryReader
from jobs.writers import CsvWriter, ModelWriter

ANY_NUMBER = Skip(limit=10**9)


class CustomerFeed(Job):
    """The pipeline of `import_customers`, for steps with other options."""

    source: InputFile
    country: str | None

    def pipeline(self, **writer_options) -> Pipeline:
        country = self.country and self.country.casefold()

        def in_country(row):
            return row if not country or row.country.casefold() == country else None

        reader = CsvReader(self.source, CustomerRow)
        return Pipeline(reader=reader, processor=in_country, writer=ModelWriter(Customer, **writer_options))


class LoadByThousands(CustomerFeed, name="load_by_thousands"):
    @chunked(size=1000, skip=ANY_NUMBER)
    def load(self) -> Pipeline:
        return self.pipeline()


class LoadSkipping(CustomerFeed, name="load_skipping"):
    @chunked(skip=ANY_NUMBER)
    def load(self) -> Pipeline:
        return self.pipeline()


class LoadStrictly(CustomerFeed, name="load_strictly"):
    @chunked()
    def load(self) -> Pipeline:
        return self.pipeline()


class Upsert(CustomerFeed, name="upsert"):
    @chunked(skip=ANY_NUMBER)
    def load(self) -> Pipeline:
        return self.pipeline(key="id")


class BulkCreate(Job, name="bulk_create"):
    """What a Django project does without a batch framework. It has no processor, no checks and no checkpoint."""

    source: InputFile

    @tasklet()
    def load(self) -> None:
        with io.TextIOWrapper(self.source.open(), encoding="utf-8", newline="") as file:
            rows = islice(csv.reader(file), 1, None)
            while customers := [Customer(*row) for row in islice(rows, 1000)]:
                Customer.objects.bulk_create(customers)


class Export(Job, name="export"):
    country: str | None
    dicts: bool = False

    @chunked()
    def export(self) -> Pipeline:
        country = self.country and self.country.casefold()

        def in_country(row):
            return row if not country or (row["country"] if self.dicts else row.country).casefold() == country else None

        customers = Customer.objects.values() if self.dicts else Customer.objects.values_list(named=True)
        writer = CsvWriter(self.output("customers.csv"), line_end="\n")
        return Pipeline(reader=QueryReader(customers), processor=in_country, writer=writer)


def score(customer):
    """About half a millisecond of pure Python."""
    value = customer["id"]
    for byte in customer["email"].encode().ljust(40) * 200:
        value = (value * 31 + byte) % 1_000_003
    return {"id": customer["id"], "score": value}


class Score(Job, name="score"):
    @chunked(partitions=by_range(Customer, parts=8))
    def score(self) -> Pipeline:
        customers = self.partition.filter(Customer.objects.values("id", "email"))
        return Pipeline(reader=QueryReader(customers), processor=score, writer=CsvWriter(self.output("scores.csv")))


class Numbers(Job):
    """Jobs whose own work is next to nothing, so that the engine is what is timed."""

    count: int

    def pipeline(self, numbers, processor=None) -> Pipeline:
        records = ({"number": number} for number in numbers)
        return Pipeline(reader=records, processor=processor, writer=CsvWriter(self.output("numbers.csv")))


class Small(Numbers, name="small"):
    label: str

    @chunked()
    def write(self) -> Pipeline:
        return self.pipeline(range(self.count))


def wait(record):
    time.sleep(0.01)
    return record


class WaitInOneThread(Numbers, name="wait_in_one_thread"):
    @chunked()
    def write(self) -> Pipeline:
        return self.pipeline(range(self.count), wait)


class WaitInTenThreads(Numbers, name="wait_in_ten_threads"):
    @chunked(threads=10)
    def write(self) -> Pipeline:
        return self.pipeline(range(self.count), wait)


class Partitions(Numbers, name="partitions"):
    @chunked(partitions=lambda job: list(range(job.count)))
    def write(self) -> Pipeline:
        return self.pipeline([self.partition])


def trivial_step(name):
    def step(self) -> None:
        pass

    step.__name__ = name
    return tasklet()(step)


STEPS = {name: trivial_step(name) for name in (f"step_{number}" for number in range(100))}
HundredSteps = type(Job)("HundredSteps", (Job,), {"__module__": __name__, **STEPS}, name="hundred_steps")
