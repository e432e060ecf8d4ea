"""What every endpoint has in common.

An endpoint is a function under `@routes.reads(...)` or `@routes.acts(...)`, which name its answer's schema and the
permissions that it needs. `request.auth` is the `Actor`. A `Refusal` that it lets out becomes the answer.
"""

import inspect
import typing
from collections.abc import Callable, Iterator
from datetime import datetime
from functools import partial, wraps
from typing import Annotated, Any, Generic, Literal, TypeVar

from django.db.models import Choices, Model, QuerySet
from ninja import Router, Status, params
from pydantic import BaseModel, ConfigDict, Field

from jobs.api import idempotency
from jobs.api.auth import Request, Session, Token
from jobs.conflicts import WAIVERS, Action, Code
from jobs.models.paging import page_beside
from jobs.operations.access import Permission
from jobs.operations.refusals import BadParameters, NotFound

View = Callable[..., Any]
T = TypeVar("T")
M = TypeVar("M", bound=Model)

Number = Annotated[int, Field(ge=0, lt=2**53)]
Text = Annotated[str, Field(max_length=1_000, pattern=r"^[^\x00]*$")]

IDEMPOTENCY_KEY = {
    "name": idempotency.HEADER,
    "in": "header",
    "schema": {"type": "string"},
    "description": "Any unique text. For a day, a retry with the same key gets the first answer and does nothing more.",
}


class Given(BaseModel):
    """What a caller sends. A misspelt filter must not quietly widen what an action applies to."""

    model_config = ConfigDict(extra="forbid")


class Document(BaseModel):
    """What an endpoint answers, made from a dict or from an object's attributes."""

    model_config = ConfigDict(extra="allow", from_attributes=True)


class Remedy(Document):
    action: Action = Field(description="`waive`, `new` and `rerun_later` are options of the same request.")
    when: str
    execution: int | None = Field(description="The one to restart, replay or abandon.")


class Conflict(Document):
    code: Code
    message: str
    execution: int | None
    facts: dict[Any, Any]
    remedies: list[Remedy]


Waivable = Literal[tuple(code.value for code in WAIVERS)]  # type: ignore[valid-type]


class Waiving(Given):
    waive: list[Waivable] = Field([], description="Go ahead despite the conflicts with these codes.")  # type: ignore[valid-type]


class Overriding(Waiving):
    override: bool = Field(False, description="Waive a conflict about short or older data, if there is only one.")


class Rerunning(Waiving):
    rerun_later: bool = Field(False, description="If later runs have updated the same rows, run them again after it.")


class Collision(Document):
    field: str
    yours: str
    theirs: str
    by: str
    at: datetime | None
    record: int | None = Field(description="The skipped record whose field it is.")


class Refused(Document):
    error: str = Field(description="For programs, such as `already_complete`.")
    message: str
    execution: int | None = Field(description="The one that stands in the way, if any.")
    parameters: dict[Any, Any] = Field(default={}, description="A message for each value at fault.")
    conflicts: list[Conflict] = Field(default=[], description="All that stands in the way of a run, with the ways out.")
    collisions: list[Collision] = Field(default=[], description="What someone else has changed since your `version`.")


class Count(Document):
    count: int


class Page(Document, Generic[T]):
    items: list[T]
    next: int | None = Field(description="The value of `after` for the next page, if there is one.")


class Paging(Given):
    after: Number | None = Field(None, description="Go on after this id.")
    limit: int = Field(50, ge=1, le=1_000)

    def cut(self, rows: QuerySet[M], *, newest_first: bool) -> tuple[list[M], int | None]:
        page = page_beside(rows, self.after, None, size=self.limit, newest_first=newest_first)
        return page.rows, page.after

    def page(self, rows: QuerySet[M], show: Callable[[M], Any] | None = None, *, newest_first: bool = False) -> Any:
        items, following = self.cut(rows, newest_first=newest_first)
        return {"items": list(map(show, items)) if show else items, "next": following}


class Routes:
    def __init__(self, tag: str) -> None:
        self.router = Router(tags=[tag])

    def reads(self, path: str, answer: Any, *permissions: Permission, **options: Any) -> Callable[[View], View]:
        return self.acts(path, answer, *permissions, **{"method": "GET", "changes": False, **options})

    def acts(
        self,
        path: str,
        answer: Any,
        *permissions: Permission,
        method: str = "POST",
        status: int = 200,
        changes: bool = True,
        openapi: dict[str, Any] | None = None,
    ) -> Callable[[View], View]:
        needed = (Permission.VIEW_RUNS, *permissions)
        takes_key = changes and method == "POST"

        def decorate(view: View) -> View:
            known = set(_query_names(view))

            @wraps(view)
            def endpoint(request: Request, **arguments: Any) -> Any:
                _check_address(request, known)
                act = partial(view, request, **arguments)
                result = idempotency.once(request, act, answer) if takes_key else act()
                return result if status == 200 else Status(status, result)

            extra = {"x-permissions": [each.value for each in needed], **(openapi or {})}
            self.router.add_api_operation(
                path,
                [method],
                endpoint,
                auth=[Token(*needed), Session(*needed)],
                response={status: answer, frozenset({400, 401, 403, 404, 409, 413, 422, 507}): Refused},
                operation_id=view.__name__,
                summary=view.__name__.replace("_", " ").capitalize(),
                openapi_extra={**extra, "parameters": [IDEMPOTENCY_KEY]} if takes_key else extra,
            )
            return view

        return decorate


def one_of(choices: type[Choices]) -> Any:
    """Lists the values in place. As named schemas, two models' enums of one name would replace each other."""
    return Field(json_schema_extra={"enum": choices.values})


def download(*media_types: str) -> dict[str, Any]:
    """The `openapi` of an endpoint that answers with a file."""
    content = {each: {"schema": {"type": "string", "format": "binary"}} for each in media_types}
    return {"responses": {200: {"content": content}}}


def _query_names(view: View) -> Iterator[str]:
    for name, parameter in inspect.signature(view).parameters.items():
        kind, *marks = typing.get_args(parameter.annotation) or [None]
        if any(isinstance(mark, params.models.Query) for mark in marks):
            yield from getattr(kind, "model_fields", [name])


def _check_address(request: Request, known: set[str]) -> None:
    if "\0" in request.path:
        raise NotFound("The address holds a NUL character, which no name does.")
    if unknown := request.GET.keys() - known:
        takes = ", ".join(sorted(known)) or "none"
        raise BadParameters({name: f"There is no query parameter {name!r} here. It takes {takes}." for name in unknown})
