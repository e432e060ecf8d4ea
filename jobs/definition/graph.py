"""A job's steps and transitions as plain JSON. Each execution keeps a copy, so history outlives the code."""

from dataclasses import asdict, dataclass, field
from fnmatch import fnmatchcase
from typing import Any, Self

COMPLETED = "COMPLETED"
FAILED = "FAILED"
STOPPED = "STOPPED"
BEFORE_JOB = "before_job"
AFTER_JOB = "after_job"


@dataclass(frozen=True, slots=True)
class Edge:
    """On a matching exit code: go `to` a vertex, or `end` the job with a status. With neither, the line is over.

    With both, the job stops, and a restart goes on at `to`.
    """

    on: str
    to: str = ""
    end: str = ""

    @property
    def vagueness(self) -> tuple[bool, int, int]:
        stars, marks = self.on.count("*"), self.on.count("?")
        return stars > 0, stars + marks - len(self.on), stars + marks


@dataclass(slots=True)
class Vertex:
    """A step, or a group of parallel `branches`, each named by its first vertex."""

    name: str
    kind: str = "parallel"
    description: str = ""
    edges: list[Edge] = field(default_factory=list)
    branches: list[str] = field(default_factory=list)
    partitioned: bool = False
    max_parallel: int | None = None
    atomic: bool = False
    always: bool = False
    repeatable: bool = False
    start_limit: int | None = None
    skip_limit: int | None = None
    queue: str = ""

    @property
    def successors(self) -> list[str]:
        return [*self.branches, *(edge.to for edge in self.edges if edge.to)]

    def edge_for(self, exit_code: str) -> Edge | None:
        """The most specific transition that matches."""
        matching = [edge for edge in self.edges if fnmatchcase(exit_code, edge.on.replace("[", "[[]"))]
        return min(matching, key=lambda edge: edge.vagueness, default=None)


@dataclass(frozen=True, slots=True)
class Graph:
    start: str
    vertices: dict[str, Vertex]
    hooks: list[str] = field(default_factory=list)

    @property
    def steps(self) -> list[Vertex]:
        return [vertex for vertex in self.vertices.values() if not vertex.branches]

    def depths(self) -> dict[str, int]:
        """For each vertex that can be reached, the most steps that may run before it: its column in a drawing."""
        depths: dict[str, int] = {}

        def place(start: str, depth: int) -> int:
            """Place a line and all that it leads to. Return the first column after them."""
            beyond = depth
            pending = [(start, depth)]
            while pending:
                name, depth = pending.pop(0)
                vertex = self.vertices[name]
                if depths.get(name, -1) >= depth:
                    beyond = max(beyond, depths[name] + 1)
                    continue
                depths[name] = depth
                after = max((place(branch, depth) for branch in vertex.branches), default=depth + 1)
                beyond = max(beyond, after)
                pending.extend((edge.to, after) for edge in vertex.edges if edge.to)
            return beyond

        place(self.start, 0)
        return depths

    def after(self, name: str) -> list[Vertex]:
        """The steps that can only begin once this one has ended."""
        following = self._reach(self.vertices[name].successors)
        for group in self.vertices.values():
            if name in self._reach(group.branches):
                following |= self._reach([edge.to for edge in group.edges if edge.to])
        return [step for step in self.steps if step.name in following]

    def _reach(self, starts: list[str]) -> set[str]:
        reached: set[str] = set()
        pending = list(starts)
        while pending:
            if (name := pending.pop()) not in reached:
                reached.add(name)
                pending.extend(self.vertices[name].successors)
        return reached

    def to_json(self) -> dict[str, Any]:
        blank = asdict(Vertex(""))
        vertices = [
            {key: value for key, value in asdict(vertex).items() if value != blank[key]}
            for vertex in self.vertices.values()
        ]
        return {"start": self.start, "vertices": vertices, "hooks": self.hooks}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        vertices = (
            Vertex(**{**each, "edges": [Edge(**edge) for edge in each.get("edges", [])]}) for each in stored["vertices"]
        )
        return cls(stored["start"], {vertex.name: vertex for vertex in vertices}, stored["hooks"])
