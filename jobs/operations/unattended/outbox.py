"""Messages on their way to the receivers. Each is sent at least once, and a receiver gets them in order."""

import hashlib
import logging
import re
from dataclasses import dataclass, field
from datetime import timedelta

from django.db.models import F
from django.db.models.functions import Now
from django.utils import timezone

from jobs import conf
from jobs.models import Alert, Delivery

SENDING_TIME = timedelta(minutes=1)
"""A message is another scheduler's to send if the one that took it has not reported by then."""
FIRST_WAIT = timedelta(seconds=5)
LONGEST_WAIT = timedelta(minutes=5)
GIVE_UP_AFTER = timedelta(days=3)
TONES = {"failed": "failure", "recovered": "success", "test": "info"}

logger = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Receiver:
    url: str = field(repr=False)
    label: str
    """Names it without any part of its address, which for many services is the password."""

    @property
    def key(self) -> str:
        return hashlib.sha256(self.url.encode()).hexdigest()


def receivers() -> list[Receiver]:
    found = []
    for number, url in enumerate(conf.alert_urls(), 1):
        scheme = re.match(r"(\w{1,20})://", url)
        found.append(Receiver(url, f"Receiver {number} ({scheme[1] if scheme else 'not a URL'})"))
    return found


def post(alert: Alert) -> None:
    """Call it in the transaction that raises the alert."""
    lines = [alert.body]
    if alert.count > 1:
        lines.append(
            f"This has happened {alert.count:,} times since {timezone.localtime(alert.first_at):%d %b, %H:%M %Z}."
        )
    if alert.page:
        lines.append(f"{conf.console_url()}{alert.page}")
    message = {"alert": alert, "title": alert.title, "body": "\n".join(lines), "next_try_at": Now()}
    Delivery.objects.bulk_create(
        Delivery(receiver=receiver.key, receiver_label=receiver.label, **message) for receiver in receivers()
    )
    Alert.objects.filter(pk=alert.pk).update(told=alert.count, told_at=Now())


def deliver(receiver: Receiver) -> None:
    """Send its messages until there are none, or one fails. No transaction is open while the receiver is awaited."""
    waiting = Delivery.objects.filter(receiver=receiver.key, next_try_at__isnull=False).select_related("alert")
    while delivery := waiting.order_by("id").first():
        row = Delivery.objects.filter(pk=delivery.pk)
        if not row.filter(next_try_at__lte=Now()).update(next_try_at=Now() + SENDING_TIME, attempts=F("attempts") + 1):
            return
        if error := _send(receiver, delivery):
            logger.warning("%s did not get an alert. %s", receiver.label, error)
            wait = min(FIRST_WAIT * 2 ** min(delivery.attempts, 20), LONGEST_WAIT)
            row.filter(delivered_at=None).update(next_try_at=Now() + wait, error=error)
            return
        row.update(next_try_at=None, delivered_at=Now(), error="")


def give_up_on_the_old() -> None:
    """This also ends the messages for a receiver that is no longer in the settings."""
    Delivery.objects.filter(next_try_at__isnull=False, created_at__lt=Now() - GIVE_UP_AFTER).update(next_try_at=None)


def _send(receiver: Receiver, delivery: Delivery) -> str:
    """Return what went wrong. apprise's own words may quote the address, so they go to the scheduler's log only."""
    # It loads a module for each of its services, which only a scheduler with something to send should wait for.
    import apprise

    # In this thread, since the process could not exit while one of apprise's own waited for a receiver.
    sender = apprise.Apprise(asset=apprise.AppriseAsset(async_mode=False, service_timeout=0))
    if not sender.add(receiver.url):
        return "apprise does not understand its URL. Correct it in BATCHADMIN_ALERT_URLS."
    tone = TONES.get(delivery.alert.kind, "warning")
    sent = sender.notify(delivery.body, delivery.title, notify_type=tone, body_format="text")
    return "" if sent else "It could not be reached, or refused the message. The scheduler's log says more."
