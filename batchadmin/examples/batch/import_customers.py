from dataclasses import dataclass
from datetime import date

from batchadmin.examples import SAMPLES
from batchadmin.examples.models import Customer
from jobs import InputFile, Job, Pipeline, Skip, chunked, param
from jobs.readers import CsvReader
from jobs.writers import ModelWriter


@dataclass(slots=True)
class CustomerRow:
    id: int
    first_name: str
    last_name: str
    email: str
    gender: str
    contact_no: str
    country: str
    dob: date


class ImportCustomers(Job, name="import_customers"):
    """Load the customer feed.

    A customer whose id is already in the table is skipped, like any other bad record, up to 10,000 in all.
    """

    source: InputFile = param(
        help="A CSV file with id, first_name, last_name, email, gender, contact_no, country and dob.",
        samples={"2,000 customers, a few of them bad": SAMPLES / "customers.csv"},
    )
    country: str | None = param(help="Keep only the customers of this country.")

    @chunked(skip=Skip(limit=10_000))
    def load(self) -> Pipeline:
        country = self.country and self.country.casefold()

        def in_country(row: CustomerRow) -> CustomerRow | None:
            return row if not country or row.country.casefold() == country else None

        return Pipeline(reader=CsvReader(self.source, CustomerRow), processor=in_country, writer=ModelWriter(Customer))
