"""The receivers of alerts, and how apprise reaches them.

apprise loads a module for each of its services. So it is imported only by a scheduler that has something to send.
"""

import hashlib
import re
from copy import copy
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from jobs import conf

MAIL, SLACK, TEAMS = ("mailto", "mailtos"), ("slack",), ("workflow", "workflows")
MARKDOWN_SIGNS = re.compile(r"[\\`*\[\]<]|(?<![^\W_])_|_(?![^\W_])")
"""An underscore inside a word is no sign."""


@dataclass(frozen=True, slots=True)
class Address:
    """One place that a message can go to, and fail to, by itself."""

    url: str | dict[str, Any] = field(repr=False)
    """Or its parts, as apprise reads them."""
    is_teams: bool = False

    def send(self, title: str, body: str, link: str, tone: str) -> str:
        """Return what went wrong. apprise's own words may quote the URL, so they go to the scheduler's log only."""
        import apprise

        # In this thread, since the process could not exit while one of apprise's own waited for a receiver.
        sender = apprise.Apprise(asset=apprise.AppriseAsset(async_mode=False, service_timeout=0))
        if not sender.add(copy(self.url)):
            return "apprise does not understand its URL. Correct it in BATCHADMIN_ALERT_URLS."
        if self.is_teams:
            # A card is always Markdown. apprise would leave the title unescaped, and escape the link.
            text = "\n\n".join(filter(None, [*map(_escaped, body.splitlines()), link and f"[{link}]({link})"]))
            sent = sender.notify(text, _escaped(title), notify_type=tone, body_format="markdown")
        else:
            sent = sender.notify(f"{body}\n{link}".rstrip(), title, notify_type=tone, body_format="text")
        return "" if sent else "It could not be reached, or refused the message. The scheduler's log says more."


@dataclass(frozen=True)
class Receiver:
    url: str = field(repr=False)
    label: str
    """Names it without any part of its URL, which for many services is the password."""

    @property
    def key(self) -> str:
        return hashlib.sha256(self.url.encode()).hexdigest()

    @cached_property
    def addresses(self) -> list[Address]:
        """Each mail address and Slack channel. Other services' targets may mean something else, such as mentions."""
        from apprise.plugins import url_to_dict
        from apprise.utils.parse import parse_emails

        options = url_to_dict(self.url)  # type: ignore[no-untyped-call]
        if options and options["schema"] in MAIL:
            to = parse_emails(options["targets"]) or [""]  # With none, it goes to the sender.
            named = dict.fromkeys([*to, *parse_emails(options.get("cc"), options.get("bcc"))])
            return [Address({**options, "targets": [each], "cc": None, "bcc": None}) for each in named]
        if options and options["schema"] in SLACK and options["targets"]:
            return [Address({**options, "targets": [each]}) for each in dict.fromkeys(options["targets"])]
        return [Address(self.url, is_teams=bool(options and options["schema"] in TEAMS))]


def receivers() -> list[Receiver]:
    found = []
    for number, url in enumerate(conf.alert_urls(), 1):
        scheme = re.match(r"(\w{1,20})://", url)
        found.append(Receiver(url, f"Receiver {number} ({scheme[1] if scheme else 'not a URL'})"))
    return found


def _escaped(text: str) -> str:
    return MARKDOWN_SIGNS.sub(r"\\\g<0>", text)
