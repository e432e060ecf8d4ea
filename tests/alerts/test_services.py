"""Alerts through real connections, with certificates from an authority that only these tests trust."""

import html
import ssl
from datetime import UTC, datetime

import apprise
import pytest
import trustme
from apprise.plugins.slack import NotifySlack
from markdown_it import MarkdownIt

from jobs.alerts import alerts, outbox
from jobs.scheduling import schedules
from jobs.testing import run_job
from tests.alerts.services import MailServer, Slack, Teams
from tests.console.support import signed_in, texts, words
from tests.scheduling.receiver import MockReceiver
from tests.scheduling.support import send, wait_out_the_backoff
from tests.support.defining import OPERATOR

NAME = "<!channel> <at>all</at> [Zürich](x) *a* _b_ & c\nBcc: extra@batch.example"


def tls_from(authority):
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    return context


@pytest.fixture(autouse=True)
def tls(db, tmp_path, monkeypatch, settings):
    settings.BATCHADMIN_URL = "https://batch.example"
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "authority.pem")
    for name in ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE"):
        monkeypatch.setenv(name, str(tmp_path / "authority.pem"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    return tls_from(authority)


@pytest.fixture
def mail(tls):
    with MailServer(tls) as server:
        yield server


@pytest.fixture
def slack(tls, monkeypatch):
    with MockReceiver(Slack, tls) as server:
        monkeypatch.setattr(NotifySlack, "webhook_url", f"https://{server.address}/services")
        server.url = "slack://T0001/B0001/secret"
        assert server.address in apprise.Apprise.instantiate(server.url).webhook_url
        yield server


@pytest.fixture
def miss(scheduler):
    """Send an alert whose title holds an operator's text. Return its title and its link."""

    def send_alert():
        scheduler.set_clock(datetime(2026, 1, 1, tzinfo=UTC))
        schedule = schedules.create(OPERATOR, "uppercase_words", "0 8 * * *", name=NAME)
        scheduler.tick(datetime(2026, 1, 1, 9, tzinfo=UTC))
        send()
        return f"uppercase_words ({NAME}): a run was missed", f"https://batch.example/schedules/{schedule.pk}/"

    return send_alert


def test_mail_goes_by_starttls_with_a_login_and_an_operators_text_adds_no_header(mail, settings, miss):
    settings.BATCHADMIN_ALERT_URLS = [mail.url("to=ops@batch.example")]

    title, link = miss()

    ((message,),) = mail.inboxes.values()
    assert (message["To"], message["Subject"], message["Bcc"]) == ("ops@batch.example", title.replace("\n", " "), None)
    assert link in message.get_body().get_content()


def test_a_wrong_mail_password_is_shown_as_a_failure_and_nowhere_as_text(mail, settings, caplog):
    settings.BATCHADMIN_ALERT_URLS = [mail.url("to=ops@batch.example", password="hunter2")]
    alerts.send_test(OPERATOR)
    send()

    page = words(signed_in("Viewer").get("/alerts/"))
    assert (mail.inboxes, "Receiver 1 (mailtos) is not getting alerts" in page) == ({}, True)
    assert "hunter2" not in page + caplog.text


@pytest.mark.parametrize(
    "recipients",
    ["to=gone@batch.example,ops@batch.example", "to=gone@batch.example&cc=ops@batch.example&bcc=gone@batch.example"],
)
def test_a_refused_mail_address_neither_holds_back_nor_repeats_anothers_alerts(mail, settings, recipients):
    settings.BATCHADMIN_ALERT_URLS = [mail.url(recipients)]
    mail.unknown.add("gone@batch.example")
    alerts.send_test(OPERATOR)
    send()
    failed = run_job("expand_states", {"source": "sample"}).execution
    wait_out_the_backoff()
    send()

    both = ["A test alert", f"{failed} failed"]
    assert mail.subjects("ops@batch.example") == both
    assert "Receiver 1 (mailtos), address 1 did not take" in words(signed_in("Viewer").get("/"))
    test_alert = texts(signed_in("Viewer").get("/alerts/"), "//li[starts-with(@id, 'message-')]")[-1]
    assert ("address 1: failed 2 times" in test_alert, "address 2: delivered" in test_alert) == (True, True)

    mail.unknown.clear()
    wait_out_the_backoff()
    send()

    assert (mail.subjects("gone@batch.example"), mail.subjects("ops@batch.example")) == (both, both)
    assert not outbox.failing()


def test_mail_with_no_recipient_goes_to_its_sender(mail, settings):
    settings.BATCHADMIN_ALERT_URLS = [mail.url("")]
    alerts.send_test(OPERATOR)
    send()

    assert mail.subjects("batch@batch.example") == ["A test alert"]


def test_a_webhook_gets_json_over_https(tls, settings, miss):
    with MockReceiver(tls=tls) as hook:
        settings.BATCHADMIN_ALERT_URLS = [hook.url]
        title, link = miss()

    (message,) = hook.messages
    assert (message["title"], message["type"], message["message"].splitlines()[-1]) == (title, "warning", link)


def test_nothing_is_sent_to_a_server_whose_certificate_is_not_trusted(settings):
    untrusted = tls_from(trustme.CA())
    with MockReceiver(tls=untrusted) as hook, MailServer(untrusted) as mail:
        settings.BATCHADMIN_ALERT_URLS = [hook.url, mail.url("to=ops@batch.example")]
        alerts.send_test(OPERATOR)
        send()

    assert (hook.messages, mail.inboxes) == ([], {})
    assert "Alerts are failing at 2 addresses" in words(signed_in("Viewer").get("/alerts/"))


def test_slack_takes_the_payload_and_an_operators_text_stays_text(slack, settings, miss):
    settings.BATCHADMIN_ALERT_URLS = [slack.url]

    title, link = miss()

    ((attachment,),) = (message["attachments"] for message in slack.messages)
    assert html.unescape(attachment["title"]).split() == title.split()
    assert attachment["text"].endswith(f"No scheduler was there to fire it.\n{link}")


def test_a_slack_channel_that_is_gone_holds_back_no_other(slack, settings):
    settings.BATCHADMIN_ALERT_URLS = [f"{slack.url}/#gone/#ops"]
    for _ in range(2):
        alerts.send_test(OPERATOR)
        wait_out_the_backoff()
        send()

    assert [message["channel"] for message in slack.messages] == ["#ops", "#ops"]
    assert [each.receiver_label for each in outbox.failing()] == ["Receiver 1 (slack), address 1"]


def test_teams_takes_the_card_and_its_markdown_shows_the_text_and_one_link(tls, settings, miss):
    with MockReceiver(Teams, tls) as teams:
        settings.BATCHADMIN_ALERT_URLS = [f"workflows://{teams.address}/flow1/secret"]
        title, link = miss()

    ((attachment,),) = (message["attachments"] for message in teams.messages)
    blocks = [block["text"] for block in attachment["content"]["body"] if block["type"] == "TextBlock"]
    heading, body = map(MarkdownIt().render, blocks)
    assert heading == f"<p>{html.escape(title)}</p>\n"
    assert body.endswith(f'No scheduler was there to fire it.</p>\n<p><a href="{link}">{link}</a></p>\n')
    assert "\\" not in blocks[1]
