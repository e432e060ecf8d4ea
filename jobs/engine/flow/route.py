"""Works out what comes next in a graph from how its steps have ended. It touches no database."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Protocol

from jobs.definition.graph import Edge, Graph, Vertex
from jobs.models.status import LIVE, Status, worst


class Outcome(Protocol):
    @property
    def status(self) -> str: ...

    @property
    def exit_code(self) -> str: ...

    @property
    def passed_over(self) -> bool: ...


@dataclass(slots=True)
class Position:
    """How far a line of steps has got: the steps that are due, or else the status with which it ended, if it has."""

    due: list[str] = field(default_factory=list)
    status: str = ""
    reason: str = ""
    """Why the flow itself, and no step, failed or stopped."""
    passed_over: bool = True

    @property
    def exit_code(self) -> str:
        return self.status


def follow(graph: Graph, outcomes: Mapping[str, Outcome], start: str = "") -> Position:
    line = Position(status=Status.COMPLETED)
    name = start or graph.start
    while name:
        vertex = graph.vertices[name]
        outcome = _join(graph, outcomes, vertex) if vertex.branches else outcomes.get(name, Position(due=[name]))
        if not outcome.status or outcome.status in LIVE:
            return Position(due=outcome.due if isinstance(outcome, Position) else [])
        # A handler that completes does not make up for the failure that led to it.
        line.status = worst([line.status, outcome.status])
        line.passed_over &= outcome.passed_over
        if isinstance(outcome, Position):
            line.reason = line.reason or outcome.reason
        if outcome.status == Status.STOPPED:
            break
        name = _take(vertex.edge_for(outcome.exit_code), vertex, outcome, line)
    return line


def _join(graph: Graph, outcomes: Mapping[str, Outcome], group: Vertex) -> Position:
    branches = [follow(graph, outcomes, start) for start in group.branches]
    if not all(branch.status for branch in branches):
        return Position(due=list(dict.fromkeys(name for branch in branches for name in branch.due)))
    status = worst([branch.status for branch in branches])
    return Position(
        status=status,
        reason=next((branch.reason for branch in branches if branch.reason and branch.status == status), ""),
        passed_over=all(branch.passed_over for branch in branches),
    )


def _take(edge: Edge | None, vertex: Vertex, outcome: Outcome | Position, line: Position) -> str:
    """Follow a transition. Return the next vertex, or nothing if the line ends here."""
    ended = f'{vertex.name} ended with the exit code "{outcome.exit_code}"'
    if edge is None:
        if outcome.status != Status.FAILED:
            line.reason = f"{ended}, which no transition matches. Add one to the job's flow, and restart."
        line.status = Status.FAILED
        return ""
    if edge.end == Status.STOPPED and outcome.passed_over:
        line.status, line.reason = Status.COMPLETED, ""
        return edge.to
    if edge.end == Status.STOPPED:
        line.status, line.reason = Status.STOPPED, f"{ended}, on which the job stops. A restart goes on at {edge.to}."
    elif edge.end == Status.FAILED:
        line.status = Status.FAILED
        line.reason = line.reason if outcome.status == Status.FAILED else f"{ended}, on which the job fails."
    elif edge.end:
        line.status, line.reason = Status.COMPLETED, ""
    return "" if edge.end else edge.to
