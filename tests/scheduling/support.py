from django.db.models.functions import Now

from jobs.alerts import alerts, outbox
from jobs.alerts.receivers import receivers
from jobs.models import Delivery


def send():
    """A scheduler's round of alerts."""
    alerts.review()
    for each in receivers():
        outbox.deliver(each)


def wait_out_the_backoff():
    Delivery.objects.exclude(next_try_at=None).update(next_try_at=Now())


def sign_in(page, url, name):
    """As a user whom the fixture `member` made."""
    page.goto(url)
    page.get_by_label("Username").fill(name)
    page.get_by_label("Password").fill("password")
    page.keyboard.press("Enter")
    page.wait_for_url(url)
