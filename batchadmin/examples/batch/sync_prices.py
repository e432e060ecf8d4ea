from dataclasses import dataclass
from decimal import Decimal

from django.conf import settings

from batchadmin.examples import SAMPLES
from batchadmin.examples.models import Price
from jobs import Expect, InputFile, Job, Pipeline, Skip, Trigger, chunked, param
from jobs.readers import CsvReader
from jobs.writers import ModelWriter


@dataclass(slots=True)
class PriceRow:
    code: str
    supplier: str
    name: str
    price: Decimal


class SyncPrices(Job, name="sync_prices"):
    """Bring the price list up to date from the suppliers' nightly feed.

    A file dropped into prices/ in an input folder is loaded by itself, and one is due by 06:00. A file with less than
    half as many records as the last good one is held before any price changes. Ask the sender whether it is complete,
    then restart with the whole file, or override.
    """

    source: InputFile = param(
        help="A CSV file with the columns code, supplier, name and price. The suppliers are NORTH, SOUTH and EAST.",
        samples={
            "500 prices": SAMPLES / "prices.csv",
            "A file that is cut short": SAMPLES / "prices_short.csv",
        },
    )

    triggers = [
        Trigger(
            "prices/*.csv",
            settle=5,
            archive="loaded",
            deadline="0 6 * * *",
            paused=not getattr(settings, "BATCHADMIN_INPUT_DIRS", None),
        )
    ]

    @chunked(expect=Expect(at_least=10, share=0.5), skip=Skip(limit=50))
    def load(self) -> Pipeline:
        """Add new products, and update the others by their code."""
        writer = ModelWriter(Price, key="code", lookups={"supplier": "code"})
        return Pipeline(reader=CsvReader(self.source, PriceRow), writer=writer)
