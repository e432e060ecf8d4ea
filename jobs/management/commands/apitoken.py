"""`apitoken`: make, list and revoke the tokens of the REST API and the metrics."""

from argparse import ArgumentParser, Namespace
from typing import Any

from django.core.exceptions import ObjectDoesNotExist

from jobs.management.commands import job
from jobs.management.subcommands.pruning import days
from jobs.management.subcommands.terminal import DONE, Subcommands, Terminal, table
from jobs.models import ApiToken
from jobs.operations import tokens
from jobs.operations.refusals import NotFound
from jobs.operations.users import users


class Command(job.Command):
    help = "Make, list and revoke API tokens. A token has its user's permissions."

    def add_arguments(self, parser: ArgumentParser) -> None:
        subcommands = Subcommands(parser)
        creating = subcommands.add("create", create)
        creating.add_argument("user", help="whom it stands for")
        creating.add_argument("name", help="what it is for")
        creating.add_argument("--days", type=days, help="until it expires; by default it never does")
        subcommands.add("list", list_tokens)
        subcommands.add("revoke", revoke).add_argument("id", type=int, help="from `apitoken list`")


def create(terminal: Terminal, options: Namespace) -> int:
    """Print a new token. It cannot be shown again."""
    try:
        user = users().get_by_natural_key(options.user)
    except ObjectDoesNotExist:
        raise NotFound(f'There is no user "{options.user}". Add the user first.') from None
    token, text = tokens.create_token(terminal.actor, user, options.name, options.days)
    terminal.show({**_document(token), "token": text}, [text])
    return DONE


def list_tokens(terminal: Terminal, _: Namespace) -> int:
    """List all tokens."""
    documents = [_document(token) for token in tokens.visible_tokens(terminal.actor).order_by("id")]
    rows = [[value or "never" for value in document.values()] for document in documents]
    terminal.show(documents, table([list(documents[0]), *rows]) if rows else ["There are no tokens."])
    return DONE


def revoke(terminal: Terminal, options: Namespace) -> int:
    """Make a token useless, at once and for good."""
    token = tokens.revoke_token(terminal.actor, options.id)
    terminal.show(_document(token), [f"{token} is revoked."])
    return DONE


def _document(token: ApiToken) -> dict[str, Any]:
    return {
        "id": token.pk,
        "user": token.user.get_username(),
        "name": token.name,
        "ending": token.ending,
        "state": token.state,
        "used": token.used_at and token.used_at.isoformat(timespec="minutes"),
        "expires": token.expires_at and token.expires_at.isoformat(timespec="minutes"),
    }
