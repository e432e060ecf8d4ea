"""A job's steps as boxes in columns, with arrows between them."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import pairwise

from jobs.console.runs import step_status
from jobs.definition.graph import COMPLETED, Edge, Graph, Vertex
from jobs.models import StepExecution

HEIGHT = 54  # Also in charts.css.
NARROWEST, WIDEST, LETTER, PADDING = 132, 270, 9, 38
GAP, LABELLED_GAP, ROW_GAP = 34, 96, 14


@dataclass(frozen=True, slots=True)
class Link:
    source: str
    target: str
    on: str


@dataclass(frozen=True, slots=True)
class Box:
    vertex: Vertex
    step: StepExecution | None
    style: str

    @property
    def status(self) -> str:
        return step_status(self.step)


@dataclass(frozen=True, slots=True)
class Arrow:
    path: str
    label: str
    label_style: str
    is_taken: bool


@dataclass(frozen=True, slots=True)
class Drawing:
    boxes: list[Box]
    arrows: list[Arrow]
    width: int
    height: int


def draw_flow(graph: Graph, steps: Mapping[str, StepExecution]) -> Drawing:
    columns = {name: depth for name, depth in graph.depths().items() if not graph.vertices[name].branches}
    links = list(dict.fromkeys(_links(graph)))
    rows = _rows(columns, links)
    spans = _spans(columns, links)
    width = spans[-1][1]

    def top(row: int) -> int:
        return row * (HEIGHT + ROW_GAP)

    def place(left: int, right: int, y: int) -> str:
        """In shares of the width, so that a drawing which is a little too wide can shrink."""
        return f"left:{100 * left / width:.2f}%;width:{100 * (right - left) / width:.2f}%;top:{y}px"

    arrows = []
    for link in links:
        first, last = columns[link.source], columns[link.target]
        cells = [(link.source, first), *((link, column) for column in range(first + 1, last)), (link.target, last)]
        points = [(*spans[column], top(rows[key, column]) + HEIGHT // 2) for key, column in cells]
        label = "" if link.on == COMPLETED else "otherwise" if link.on == "*" else link.on
        # The label of an arrow that passes a column has room there. Any other stands before its target.
        left, right, y = points[1]
        spot = place(left, right, y) if len(points) > 2 else place(left - LABELLED_GAP + 18, left - 6, y)
        arrows.append(Arrow(_path(points), label, spot, _is_taken(graph, link, steps)))
    boxes = [
        Box(vertex, steps.get(vertex.name), place(*spans[column], top(rows[vertex.name, column])))
        for vertex in graph.steps
        if (column := columns.get(vertex.name)) is not None
    ]
    return Drawing(boxes, arrows, width, top(max(rows.values())) + HEIGHT)


def _links(graph: Graph) -> Iterator[Link]:
    """A parallel group has no box: arrows fan out to its first steps, and in from its last."""
    for vertex in graph.vertices.values():
        for edge in vertex.edges:
            for source in _last_steps(graph, vertex) if edge.to else ():
                for target in _first_steps(graph, graph.vertices[edge.to]):
                    yield Link(source, target, edge.on)


def _first_steps(graph: Graph, vertex: Vertex) -> list[str]:
    return [name for start in vertex.branches for name in _first_steps(graph, graph.vertices[start])] or [vertex.name]


def _last_steps(graph: Graph, vertex: Vertex) -> list[str]:
    if not vertex.branches:
        return [vertex.name]
    inside = list(vertex.branches)
    for name in inside:  # It grows as it is walked.
        inside.extend({edge.to: None for edge in graph.vertices[name].edges if edge.to and edge.to not in inside})
    members = (graph.vertices[name] for name in inside)
    ends = [member for member in members if not all(edge.to for edge in member.edges)]
    return [name for end in ends for name in _last_steps(graph, end)]


def _rows(columns: Mapping[str, int], links: list[Link]) -> dict[tuple[object, int], int]:
    """The row of each box, and of each arrow in the columns that it passes, so that no arrow runs behind a box."""
    before: dict[tuple[object, int], list[object]] = defaultdict(list, {cell: [] for cell in columns.items()})
    for link in links:
        previous: object = link.source
        for column in range(columns[link.source] + 1, columns[link.target]):
            before[link, column].append(previous)
            previous = link
        before[link.target, columns[link.target]].append(previous)
    rows: dict[tuple[object, int], int] = {}
    for column in range(max(columns.values()) + 1):
        wanted = {
            key: min((rows.get((each, column - 1), 0) for each in earlier), default=0)
            for (key, at), earlier in before.items()
            if at == column
        }
        free = 0
        for key in sorted(wanted, key=wanted.__getitem__):
            rows[key, column] = max(wanted[key], free)
            free = rows[key, column] + 1
    return rows


def _spans(columns: Mapping[str, int], links: list[Link]) -> list[tuple[int, int]]:
    """Each column's left and right edge."""
    labelled = {
        columns[link.target]
        for link in links
        if link.on != COMPLETED and columns[link.target] == columns[link.source] + 1
    }
    spans: list[tuple[int, int]] = []
    for column in range(max(columns.values()) + 1):
        letters = max((len(name) for name, at in columns.items() if at == column), default=0)
        left = spans[-1][1] + (LABELLED_GAP if column in labelled else GAP) if spans else 0
        spans.append((left, left + min(max(letters * LETTER + PADDING, NARROWEST), WIDEST)))
    return spans


def _path(points: list[tuple[int, int, int]]) -> str:
    """Through the cells of these left edges, right edges and heights, and ending in an arrowhead."""
    path = f"M{points[0][1]} {points[0][2]}"
    for (_, x, y), (next_left, _, next_y) in pairwise(points):
        path += f"H{x}C{x + 16} {y} {x + 8} {next_y} {x + 24} {next_y}H{next_left}"
    return f"{path}m-6 -4l5 4l-5 4"


def _is_taken(graph: Graph, link: Link, steps: Mapping[str, StepExecution]) -> bool:
    if link.source not in steps or link.target not in steps:
        return False
    edge = graph.vertices[link.source].edge_for(steps[link.source].exit_code) or Edge("")
    return edge.to == link.target or edge.to not in steps
