from dataclasses import dataclass

from django.db.models import Count

from batchadmin.examples import SAMPLES
from batchadmin.examples.models import Person
from jobs import InputFile, Job, Pipeline, Skip, chunked, param
from jobs.readers import CsvReader, QueryReader
from jobs.writers import CsvWriter, ModelWriter


@dataclass(slots=True)
class PersonRow:
    first_name: str
    age: int
    email: str


class PeopleEtl(Job, name="people_etl"):
    """Load people from a CSV file, and report the ages of everyone loaded so far.

    Up to 100 bad lines are skipped, and can be corrected and replayed afterwards. If it fails on more than that,
    restart it with a corrected file or a higher skip limit: it goes on from the last committed chunk.
    """

    source: InputFile = param(
        help="A CSV file with the columns first_name, age and email.",
        samples={
            "10,000 people, a few of them bad": SAMPLES / "people.csv",
            "A file that fails midway": SAMPLES / "people_damaged.csv",
        },
    )

    @chunked(size=1000, skip=Skip(limit=100))
    def load(self) -> Pipeline:
        """Add each person to the table."""
        return Pipeline(reader=CsvReader(self.source, PersonRow), writer=ModelWriter(Person))

    @chunked(repeatable=True)
    def report(self) -> Pipeline:
        """Count everyone in the table by age, including the people of earlier runs."""
        ages = Person.objects.values("age").annotate(people=Count("id")).order_by("age")
        return Pipeline(reader=QueryReader(ages), writer=CsvWriter(self.output("ages.csv")))
