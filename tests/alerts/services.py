"""A real mail server, and stand-ins for Slack and Teams, on 127.0.0.1. Each keeps what it accepts."""

import email.policy
import json
import re
from urllib.parse import parse_qs, urlsplit

from aiosmtpd.controller import Controller
from aiosmtpd.smtp import AuthResult

from tests.scheduling.receiver import Handler
from tests.support.processes import free_port


class MailServer:
    """It insists on STARTTLS and a login, and refuses the addresses in `unknown`."""

    def __init__(self, tls):
        self.inboxes, self.unknown, self.port = {}, set(), free_port()
        demands = {"tls_context": tls, "require_starttls": True, "auth_required": True, "authenticator": self._log_in}
        self._controller = Controller(self, hostname="127.0.0.1", port=self.port, server_hostname="mail", **demands)

    def url(self, recipients, password="p%40ss"):
        return f"mailtos://batch:{password}@127.0.0.1:{self.port}?from=batch@batch.example&{recipients}"

    def subjects(self, address):
        return [mail["Subject"] for mail in self.inboxes.get(address, [])]

    def _log_in(self, server, session, envelope, mechanism, credentials):
        return AuthResult(success=(credentials.login, credentials.password) == (b"batch", b"p@ss"), handled=False)

    async def handle_RCPT(self, server, session, envelope, address, options):  # noqa: N802
        if address in self.unknown:
            return "550 5.1.1 No such user"
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def handle_DATA(self, server, session, envelope):  # noqa: N802
        mail = email.message_from_bytes(envelope.content, policy=email.policy.default)
        for address in envelope.rcpt_tos:
            self.inboxes.setdefault(address, []).append(mail)
        return "250 OK"

    def __enter__(self):
        self._controller.start()
        return self

    def __exit__(self, *_):
        self._controller.stop()


class StandIn(Handler):
    """`judge` gives the status and the text of the answer."""

    def do_POST(self):  # noqa: N802
        content = self.rfile.read(int(self.headers["Content-Length"]))
        status, text = self.judge(urlsplit(self.path), content)
        if status < 300:
            self.server.messages.append(json.loads(content))
        self.send_response(status)
        self.end_headers()
        self.wfile.write(text.encode())


class Slack(StandIn):
    """An incoming webhook.

    Its errors follow api.slack.com/changelog/2016-05-17-changes-to-errors-for-incoming-webhooks.
    By api.slack.com/reference/surfaces/formatting, a bare <, > or & is a control character. Slack would act on it,
    where this refuses it.
    """

    CONTROL = re.compile(r"[<>]|&(?!amp;|lt;|gt;)")

    def judge(self, url, content):
        payload = json.loads(content)
        parts = [payload, *payload.get("attachments", [])]
        texts = [part[key] for part in parts for key in ("text", "title") if part.get(key)]
        if url.path != "/services/T0001/B0001/secret":
            return 404, "no_service"
        if self.headers.get_content_type() != "application/json" or not texts or any(map(self.CONTROL.search, texts)):
            return 400, "invalid_payload"
        if payload.get("channel", "#ops") != "#ops":
            return 404, "channel_not_found"
        return 200, "ok"


class Teams(StandIn):
    """The workflow trigger "When a Teams webhook request is received": a message of Adaptive Cards, up to 28 KB."""

    def judge(self, url, content):
        payload = json.loads(content)
        if url.path != "/workflows/flow1/triggers/manual/paths/invoke" or parse_qs(url.query)["sig"] != ["secret"]:
            return 401, ""
        if len(content) > 28 * 1024:
            return 413, ""
        is_message = self.headers.get_content_type() == "application/json" and payload.get("type") == "message"
        return (202 if is_message and all(map(self._is_card, payload.get("attachments") or [{}])) else 400), ""

    def _is_card(self, attachment):
        card = attachment.get("content", {})
        return (
            attachment.get("contentType") == "application/vnd.microsoft.card.adaptive"
            and attachment.get("contentUrl") is None
            and card.get("type") == "AdaptiveCard"
            and "version" in card
            and all(block.get({"TextBlock": "text", "Image": "url"}[block["type"]]) for block in card["body"])
        )
