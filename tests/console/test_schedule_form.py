import datetime

from jobs import InputFile, Job, param, tasklet
from jobs.models import StoredSchedule
from jobs.scheduling import schedules
from tests.console.support import form_values, texts, words
from tests.support.defining import OPERATOR


def define_report():
    class Report(Job, name="report"):
        name: str
        day: datetime.date
        copies: int = 1
        token: str = param(secret=True, default="s3cret")
        source: InputFile | None = param(default=None)

        @tasklet()
        def send(self): ...


def test_saving_the_form_as_it_is_drawn_keeps_placeholders_line_breaks_options_and_defaults(as_operator):
    define_report()
    values = {"name": "Dear all,\nhere it is.", "day": "{yesterday}", "source.date_order": "DMY"}
    url = f"/schedules/{schedules.create(OPERATOR, 'report', '@daily', name='nightly', values=values).pk}/edit/"
    page = as_operator.get(url)
    assert texts(page, "//textarea[@name='values.name']") == ["Dear all, here it is."]

    sent = {name: text.replace("\n", "\r\n") for name, text in form_values(page).items()}

    assert as_operator.post(url, sent).status_code == 302
    assert StoredSchedule.objects.values_list("name", "values").get() == ("nightly", values)


def test_each_mistake_is_marked_at_its_own_field(as_operator):
    define_report()
    sent = {"cron": "never", "time_zone": "UTC", "values.name": "x", "values.source.encoding": "runes"}

    page = as_operator.post("/schedules/new/?job=report", sent)

    marked = page.context["form"].errors.keys(), page.context["values"].errors.keys()
    assert marked == ({"cron"}, {"day", "source.encoding"})
    assert len(texts(page, "//details[@open]//*[contains(@class, 'invalid-feedback')]")) == 1


def test_the_form_tells_each_default_but_a_secrets(as_operator):
    define_report()

    page = as_operator.get("/schedules/new/?job=report")

    assert ("Left empty, it is 1." in words(page), "s3cret" in page.text) == (True, False)
