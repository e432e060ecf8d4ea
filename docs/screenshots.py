"""Takes the manual's pictures from the running product: `python docs/screenshots.py`."""

import json
import random
import sys
import tempfile
from pathlib import Path

from playwright.sync_api import expect, sync_playwright

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from tests.support.browser import machines_browser
from tests.support.installation import Installation

IMAGES = Path(__file__).resolve().parent / "images"
NAMES = ("Ada", "Ana", "Chen", "Femi", "Ines", "Kofi", "Léa", "Mei", "Nia", "Noor")
RUN_ALL = """
import json, time
from pathlib import Path
from jobs.operations.access import Actor
from jobs.operations.launch import launch

for job, values in json.loads(Path("runs.json").read_text()):
    execution = launch(Actor("admin"), job, values, new=True)
    while execution.is_live:
        time.sleep(0.1)
        execution.refresh_from_db()
"""


def write_people(path: Path, count: int, bad: set[int]) -> str:
    dice = random.Random(path.name)  # noqa: S311
    lines = (
        f"{dice.choice(NAMES)},{'n/a' if line in bad else dice.randint(18, 90)},{path.stem}-{line}@example.com\n"
        for line in range(2, count + 2)
    )
    path.write_text("first_name,age,email\n" + "".join(lines))
    return str(path)


def make_history(site: Installation) -> int:
    """Run the examples for real. Return the number of the last execution, which fails."""
    dice = random.Random(1)  # noqa: S311
    runs: list[tuple[str, dict[str, str]]] = [("monthly_billing", {"month": "2026-12"})]
    for day in range(1, 19):
        source = write_people(
            site.cwd / f"people-{day:02}.csv", dice.randint(25_000, 45_000), {70} if day == 13 else set()
        )
        runs += [("people_etl", {"source": source}), ("uppercase_words", {"words": f"day, {day}"})]
    runs += [("monthly_billing", {"month": f"2026-{month:02}"}) for month in range(7, 12)]
    runs += [("import_customers", {"source": "sample"}), ("sync_prices", {"source": "sample"})]
    bad = {7_204, 19_877, 20_015, 20_440, 38_902, *range(48_118, 48_400)}
    runs += [("people_etl", {"source": write_people(site.cwd / "people-19.csv", 80_000, bad)})]
    (site.cwd / "runs.json").write_text(json.dumps(runs))
    site.run("shell", "-c", RUN_ALL, timeout=900)
    return len(runs)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        site = Installation(Path(folder, "home"), folder)
        try:
            console = site.up()
            failed = make_history(site)
            page = playwright.chromium.launch(executable_path=machines_browser()).new_page()
            page.goto(console.url)
            page.get_by_label("Username").fill("admin")
            page.get_by_label("Password").fill(console.password)
            page.keyboard.press("Enter")
            page.wait_for_url(f"{console.url}/")
            pictures = {
                "overview": ("/", 880, "light"),
                "execution": (f"/executions/{failed}/", 960, "light"),
                "step": (f"/executions/{failed}/steps/load/?show=skips", 1000, "light"),
                "restart": (f"/executions/{failed}/restart/", 790, "light"),
                "launch": ("/jobs/people_etl/launch/?source=sample", 640, "light"),
                "job": ("/jobs/people_etl/", 900, "light"),
                "flow": ("/executions/1/", 1265, "dark"),
            }
            for name, (path, height, scheme) in pictures.items():
                page.set_viewport_size({"width": 1360, "height": height})
                page.emulate_media(color_scheme=scheme)
                page.goto(console.url + path)
                if name == "launch":
                    expect(page.locator("#preview")).to_be_visible(timeout=30_000)
                page.evaluate("document.fonts.ready")
                page.screenshot(path=IMAGES / f"{name}.png")
        finally:
            site.close()


if __name__ == "__main__":
    main()
