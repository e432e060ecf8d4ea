import json
from dataclasses import dataclass, replace
from datetime import date
from decimal import Decimal
from typing import Annotated

from batchadmin.examples import SAMPLES
from jobs import BadRecord, InputFile, Job, Pipeline, chunked, param
from jobs.readers import Column, FixedWidthReader
from jobs.writers import SqlWriter

INSERT = """
    INSERT INTO examples_order (number, ordered_on, state, quantity, amount)
    VALUES (:number, :ordered_on, :state, :quantity, :amount)
"""


@dataclass(slots=True)
class OrderLine:
    number: str
    ordered_on: date
    state: str
    quantity: int
    amount: Annotated[Decimal, Column(implied_decimals=2)]


class ExpandStates(Job, name="expand_states"):
    """Load fixed-width orders, and spell out their states.

    It skips nothing: one bad line fails it. Correct that line, and restart with the corrected file.
    """

    source: InputFile = param(
        help="Each line has a number (9 characters), date (10), state (2), quantity (4) and amount in cents (7).",
        samples={
            "1,000 orders, with an unknown state midway": SAMPLES / "orders.txt",
            "The same, corrected": SAMPLES / "orders_corrected.txt",
        },
    )

    @chunked(size=50)
    def load(self) -> Pipeline:
        names = json.loads((SAMPLES / "states.json").read_bytes())

        def spell_out(order: OrderLine) -> OrderLine:
            if order.state.upper() not in names:
                message = f'state is "{order.state}", which is not a known code.'
                raise BadRecord(message, field="state", cause="state is not a known code")
            return replace(order, state=names[order.state.upper()])

        reader = FixedWidthReader(self.source, OrderLine, [9, 10, 2, 4, 7])
        return Pipeline(reader=reader, processor=spell_out, writer=SqlWriter(INSERT))
