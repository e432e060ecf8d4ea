"""Nothing is cut off, on a laptop or on a phone."""

import pytest
from playwright.sync_api import expect

from jobs.testing import run_job
from tests.console.support import sign_in

CUT_OFF = "boxes => boxes.filter(box => box.scrollWidth > box.clientWidth + 1).map(box => box.innerText)"


@pytest.fixture
def visit(page, live_server):
    sign_in(page, live_server, "operator", "Operator")

    def at(width, path):
        page.set_viewport_size({"width": width, "height": 800})
        page.goto(live_server.url + path)
        page.evaluate("document.fonts.ready")

    return at


def test_the_widest_examples_steps_fit_a_laptop_with_their_names(page, visit):
    visit(1280 - 17, "/jobs/monthly_billing/")  # Less a scroll bar.

    assert page.locator(".flow, .box strong").evaluate_all(CUT_OFF) == []


def test_a_long_file_name_is_wrapped_on_a_phone(page, visit, tmp_path):
    source = tmp_path / f"{'export_of_all_customers_' * 6}.csv"
    source.write_text("first_name,age,email\nA,3,a@example.com\n" + "B,x,b@example.com\n" * 101)
    number = run_job("people_etl", {"source": source}).execution.pk
    of_run = [f"/executions/{number}/{rest}" for rest in ("", "restart/", "steps/load/", "files/")]

    for path in ("/", "/executions/", *of_run, f"/jobs/people_etl/launch/?_like={number}"):
        visit(375, path)
        if "launch" in path:
            expect(page.locator("#preview")).to_be_visible()
        assert page.locator("html, .card").evaluate_all(CUT_OFF) == [], path
