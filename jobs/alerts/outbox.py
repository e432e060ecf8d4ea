"""Messages on their way to the receivers. Each address gets each message at least once, and gets them in order."""

import logging
from datetime import timedelta

from django.db import transaction
from django.db.models import F, QuerySet
from django.db.models.functions import Now
from django.utils import timezone

from jobs.alerts.alert_links import link_to_send
from jobs.alerts.receivers import Address, Receiver, receivers
from jobs.models import Alert, Delivery

SENDING_TIME = timedelta(minutes=1)
"""A message is another scheduler's to send if the one that took it has not reported by then."""
FIRST_WAIT = timedelta(seconds=5)
LONGEST_WAIT = timedelta(minutes=5)
GIVE_UP_AFTER = timedelta(days=3)
TONES = {"failed": "failure", "recovered": "success", "test": "info"}

logger = logging.getLogger(__name__)


def post(alert: Alert) -> None:
    """Call it in the transaction that raises the alert."""
    body = alert.body
    if alert.count > 1:
        since = timezone.localtime(alert.first_at)
        body += f"\nThis has happened {alert.count:,} times since {since:%d %b, %H:%M %Z}."
    message = alert.messages.create(
        title=alert.title, body=body, subject=alert.subject, subject_number=alert.subject_number
    )
    Delivery.objects.bulk_create(
        Delivery(message=message, receiver=receiver.key, receiver_label=receiver.label, next_try_at=Now())
        for receiver in receivers()
    )
    Alert.objects.filter(pk=alert.pk).update(notified_count=alert.count, notified_at=Now())


def deliver(receiver: Receiver) -> None:
    """Send what is due. No transaction is open while the receiver is awaited."""
    waiting = Delivery.objects.filter(receiver=receiver.key, next_try_at__isnull=False)
    if waiting.filter(next_try_at__lte=Now()).exists():
        _split(waiting.filter(address=0), receiver)
        for number, address in enumerate(receiver.addresses, 1):
            _deliver_to(address, Delivery.objects.filter(receiver=receiver.key, address=number))


def failing() -> list[Delivery]:
    """The last failure of each address that has taken no message since, among the receivers in the settings."""
    failures = Delivery.objects.filter(is_last_failure=True, receiver__in=[each.key for each in receivers()])
    latest = failures.order_by("receiver", "address", "-id").distinct("receiver", "address")
    return sorted(latest, key=lambda delivery: delivery.receiver_label)


def give_up_on_the_old() -> None:
    """This also ends the messages for a receiver that is no longer in the settings."""
    old = Delivery.objects.filter(next_try_at__isnull=False, message__created_at__lt=Now() - GIVE_UP_AFTER)
    old.update(next_try_at=None)


@transaction.atomic
def _split(unsplit: QuerySet[Delivery], receiver: Receiver) -> None:
    """Replace each delivery to the whole receiver by one to each of its addresses."""
    count = len(receiver.addresses)
    messages = dict(unsplit.select_for_update().order_by("id").values_list("id", "message"))
    Delivery.objects.filter(pk__in=list(messages)).delete()
    Delivery.objects.bulk_create(
        Delivery(
            message_id=message,
            receiver=receiver.key,
            receiver_label=f"{receiver.label}, address {number}" if count > 1 else receiver.label,
            address=number,
            next_try_at=Now(),
        )
        for message in messages.values()
        for number in range(1, count + 1)
    )


def _deliver_to(address: Address, its: QuerySet[Delivery]) -> None:
    """Send the address's messages until there are none, or one fails."""
    waiting = its.filter(next_try_at__isnull=False).select_related("message__alert")
    while delivery := waiting.order_by("message").first():
        row, message = Delivery.objects.filter(pk=delivery.pk), delivery.message
        if not row.filter(next_try_at__lte=Now()).update(next_try_at=Now() + SENDING_TIME, attempts=F("attempts") + 1):
            return
        tone = TONES.get(message.alert.kind, "warning")
        if error := address.send(message.title, message.body, link_to_send(message), tone):
            logger.warning("%s did not get an alert. %s", delivery.receiver_label, error)
            wait = min(FIRST_WAIT * 2 ** min(delivery.attempts, 20), LONGEST_WAIT)
            row.filter(delivered_at=None).update(next_try_at=Now() + wait, error=error, is_last_failure=True)
            return
        with transaction.atomic():
            row.update(next_try_at=None, delivered_at=Now(), error="")
            its.filter(is_last_failure=True).update(is_last_failure=False)
