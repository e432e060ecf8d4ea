"""The words of a job's `flow` list, and how that list becomes a graph."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise

from jobs.definition.errors import DefinitionError
from jobs.definition.graph import COMPLETED, FAILED, STOPPED, Edge, Graph, Vertex


class Node:
    """A step, or a group of parallel branches."""

    @property
    def name(self) -> str:
        raise NotImplementedError

    def on(self, pattern: str) -> "Match":
        """Begin a transition for the exit codes that match `pattern`, in which `*` and `?` are wildcards."""
        return Match(self, pattern)


@dataclass(frozen=True, slots=True)
class Transition:
    source: Node
    pattern: str
    targets: Sequence[Node] = ()
    end: str = ""


@dataclass(frozen=True, slots=True)
class Match:
    source: Node
    pattern: str

    def to(self, step: Node, *then: Node) -> Transition:
        return Transition(self.source, self.pattern, (step, *then))

    def end(self) -> Transition:
        """Complete the job, even if a step on the way here failed."""
        return Transition(self.source, self.pattern, end=COMPLETED)

    def fail(self) -> Transition:
        return Transition(self.source, self.pattern, end=FAILED)

    def stop(self, *, restart_at: Node) -> Transition:
        """Stop the job. A restart goes on at `restart_at`."""
        return Transition(self.source, self.pattern, (restart_at,), end=STOPPED)


Flow = Sequence[Node | Transition]


@dataclass(frozen=True, eq=False)
class Parallel(Node):
    branches: Sequence[Flow]

    @property
    def name(self) -> str:
        starts = (_line(branch)[0].name for branch in self.branches)
        return f"parallel({', '.join(starts)})"


def parallel(first: Node | Flow, *others: Node | Flow) -> Parallel:
    """Run branches side by side. A branch is a step, or a list like `flow` itself."""
    return Parallel([branch if isinstance(branch, Sequence) else [branch] for branch in (first, *others)])


def draw(flow: Flow) -> Graph:
    """Turn a flow into a graph, whose vertices are in an order in which they can run."""
    vertices: dict[str, Vertex] = {}
    start = _add_flow(flow, vertices)
    for line in _lines(flow):
        for node, following in pairwise(line):
            _follow(vertices[node.name], following.name)
    for line in _lines(flow):
        _follow(vertices[line[-1].name], "")
    graph = Graph(start, vertices)
    return Graph(start, {name: vertices[name] for name in _running_order(graph)})


def _line(flow: Flow) -> list[Node]:
    """The nodes that follow one another when each completes: those listed, and sources that nothing leads to."""
    listed = [entry for entry in flow if not isinstance(entry, Transition)]
    targets = [target for entry in flow if isinstance(entry, Transition) for target in entry.targets]
    _check(listed, targets)
    placed = {node.name for node in (*listed, *targets)}
    placed |= {node.name for group in listed for line in _lines_within(group) for node in line}
    line = []
    for entry in flow:
        if isinstance(entry, Node):
            line.append(entry)
        elif entry.source.name not in placed:
            placed.add(entry.source.name)
            line.append(entry.source)
    if not line:
        raise DefinitionError("The flow, or one of its branches, has no step to start with. List its first step.")
    return line


def _check(listed: Sequence[Node], targets: Sequence[Node]) -> None:
    for node in (*listed, *targets):
        if not isinstance(node, Node):
            raise DefinitionError(
                f"The flow holds {node!r:.60}, which is not a step. List steps, parallel(...) groups and whole "
                'transitions, such as load.on("FAILED").to(alert).'
            )
    for name, times in Counter(node.name for node in listed).items():
        if times > 1:
            raise DefinitionError(f"The flow lists {name} twice. A step runs once: remove one of them.")


def _lines(flow: Flow) -> Iterator[Sequence[Node]]:
    """Every run of nodes that follow one another: the flow's own, those after `.to()`, and those in branches."""
    for line in (_line(flow), *(entry.targets for entry in flow if isinstance(entry, Transition) and entry.targets)):
        yield line
        for node in line:
            yield from _lines_within(node)


def _lines_within(node: Node) -> Iterator[Sequence[Node]]:
    if isinstance(node, Parallel):
        for branch in node.branches:
            yield from _lines(branch)


def _add_flow(flow: Flow, vertices: dict[str, Vertex]) -> str:
    line = _line(flow)
    for node in line:
        _add_node(node, vertices)
    for transition in flow:
        if isinstance(transition, Transition):
            source = _add_node(transition.source, vertices)
            targets = [_add_node(target, vertices).name for target in transition.targets]
            if any(edge.on == transition.pattern for edge in source.edges):
                raise DefinitionError(f'{source.name} has two transitions on "{transition.pattern}". Remove one.')
            source.edges.append(Edge(transition.pattern, targets[0] if targets else "", transition.end))
    return line[0].name


def _add_node(node: Node, vertices: dict[str, Vertex]) -> Vertex:
    if node.name not in vertices:
        vertices[node.name] = vertex = Vertex(node.name)
        if isinstance(node, Parallel):
            vertex.branches.extend(_add_flow(branch, vertices) for branch in node.branches)
    return vertices[node.name]


def _follow(vertex: Vertex, following: str) -> None:
    """Say what comes after a plain completion, unless a transition has said it."""
    if vertex.edge_for(COMPLETED) is None:
        vertex.edges.append(Edge(COMPLETED, following))


def _running_order(graph: Graph) -> list[str]:
    sorter: TopologicalSorter[str] = TopologicalSorter(dict.fromkeys(graph.vertices, ()))
    for vertex in graph.vertices.values():
        for successor in vertex.successors:
            sorter.add(successor, vertex.name)
    try:
        sorter.prepare()
    except CycleError as error:
        circle = " → ".join(error.args[1])
        raise DefinitionError(f"The flow goes round in a circle: {circle}. Remove one of its transitions.") from None
    depths = graph.depths()
    return sorted(depths, key=depths.__getitem__)
