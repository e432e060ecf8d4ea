import re
from datetime import timedelta
from itertools import combinations

import pytest
from django.utils import timezone
from hypothesis import given, settings
from hypothesis import strategies as st

from jobs.console import formats
from jobs.console.charts.flow import draw_flow
from jobs.console.progress import Progress
from jobs.definition.graph import Edge, Graph, Vertex
from jobs.models import StepExecution


@pytest.mark.parametrize(
    ("seconds", "text"),
    [
        (-1, "0 ms"),
        (0.031, "31 ms"),
        (0.4, "0.4 s"),
        (9.96, "10 s"),
        (59.7, "1 min"),
        (64, "1 min 4 s"),
        (7500, "2 h 5 min"),
    ],
)
def test_a_duration_is_said_in_at_most_two_units(seconds, text):
    assert formats.span(seconds) == text


def test_rate_and_time_left_leave_out_what_earlier_attempts_read():
    began = timezone.now()
    times = {"started_at": began, "ended_at": began + timedelta(seconds=10)}
    step = StepExecution(status="RUNNING", read=6000, read_before=5000, progress=0.75, **times)
    assert str(Progress(step)) == "6,000 records read · 75% · 100/s · about 20 s left"


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.sets(st.sampled_from(list(combinations(range(7), 2))), max_size=12))
def test_every_step_and_transition_is_drawn_and_no_two_boxes_share_a_place(pairs):
    vertices = {f"s{number}": Vertex(f"s{number}", "tasklet") for number in range(7)}
    for source, target in sorted(pairs):
        vertices[f"s{source}"].edges.append(Edge(f"TO{target}", f"s{target}"))
    reached = Graph("s0", vertices).depths()
    graph = Graph("s0", {name: vertices[name] for name in reached})

    drawing = draw_flow(graph, {})

    assert len({box.style for box in drawing.boxes}) == len(reached)
    assert len(drawing.arrows) == sum(len(vertex.edges) for vertex in graph.steps)
    assert all(int(re.search(r"top:(\d+)", box.style)[1]) < drawing.height for box in drawing.boxes)
