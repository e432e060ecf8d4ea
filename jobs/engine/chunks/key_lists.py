"""The lists of keys that a step's reader keeps in the repository."""

import uuid
from collections.abc import Iterable, Iterator

from jobs.models import KeyPage, StepExecution
from jobs.records.sizes import in_batches

KEYS_IN_A_PAGE = 5_000


class StoredKeyLists:
    def __init__(self, row: StepExecution) -> None:
        self._owner = {"instance_id": row.execution.instance_id, "step": str(row)}
        self._pages = KeyPage.objects.filter(**self._owner)
        self._is_used = False

    def save(self, keys: Iterable[str], start: int) -> str:
        self._is_used = True
        name, end = uuid.uuid4(), start
        for page in in_batches(keys, KEYS_IN_A_PAGE, len):
            end += len(page)
            self._pages.create(**self._owner, list_id=name, end=end, keys="\n".join(page))
        return str(name)

    def load(self, name: str, start: int) -> Iterator[str]:
        self._is_used = True
        while page := self._pages.filter(list_id=name, end__gt=start).order_by("end").first():
            yield from page.keys.split("\n")[start - page.end :]
            start = page.end

    def clear(self) -> None:
        """Call it in the transaction that completes the step."""
        if self._is_used:
            self._pages.delete()
