"""Delivers one message to one destination: `webhook`, or `slack:` and a channel."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from html import escape
from http.client import HTTPException
from typing import Any, Literal

from sentinel_dagster.config.sections import NotificationSettings, SlackSettings
from sentinel_dagster.errors import SentinelError
from sentinel_dagster.integrations.webhooks.outgoing import TIMEOUT_SECONDS, post

MessageKind = Literal["opened", "worsened", "reminder", "resolved", "digest", "unhealthy", "healthy"]
_ADVICE = {
    "channel_not_found": "Check the channel's name, and invite the app to it.",
    "not_in_channel": "Invite the app to the channel.",
    "missing_scope": "Give the app the scope chat:write.",
    **dict.fromkeys(["invalid_auth", "not_authed", "token_revoked"], "Check notifications.slack.token."),
}


@dataclass(frozen=True)
class Message:
    """What people are told. All of it is plain text."""

    event: MessageKind
    title: str
    lines: dict[str, str]
    links: dict[str, str] = field(default_factory=dict)
    incident: dict[str, Any] | None = None
    """For programs."""


def destinations(settings: NotificationSettings, owners: Iterable[str], also: Iterable[str] = ()) -> list[str]:
    """The owners' channels, or else the default one; and the channels of those who must `also` know."""
    found = ["webhook"] if settings.webhook else []
    if slack := settings.slack:
        routes = {_plain(owner): channel for owner, channel in slack.owners.items()}
        own, others = ([routes[_plain(name)] for name in names if _plain(name) in routes] for names in (owners, also))
        found += [f"slack:{channel}" for channel in dict.fromkeys([*(own or [slack.channel]), *others])]
    return found


def _plain(owner: str) -> str:
    """Dagster writes `team:checkout`, DataHub `urn:li:corpGroup:checkout`, and dbt `checkout`."""
    return owner.rpartition(":")[2].lower()


def send(settings: NotificationSettings, destination: str, message: Message, thread: str | None) -> str | None:
    """Returns the thread for later messages. A destination that is no longer configured is sent nothing."""
    if destination == "webhook" and settings.webhook:
        answer = post("webhook", settings.webhook, json={"version": 1, **asdict(message)})
        if answer.status_code >= 300:
            raise SentinelError(f"notifications.webhook answered {answer.status_code}.")
    elif destination != "webhook" and settings.slack:
        return _to_slack(settings.slack, destination.removeprefix("slack:"), message, thread)
    return None


def _to_slack(settings: SlackSettings, channel: str, message: Message, thread: str | None) -> str:
    from slack_sdk import WebClient
    from slack_sdk.errors import SlackApiError, SlackClientError

    # No retries here: the worker tries again, and knows what was delivered.
    client = WebClient(
        settings.token.get_secret_value(), f"{settings.api_url.rstrip('/')}/", TIMEOUT_SECONDS, retry_handlers=[]
    )
    try:
        answer = client.chat_postMessage(
            channel=channel,
            text=escape(message.title[:500], quote=False),
            blocks=_blocks(message),
            mrkdwn=False,
            parse="none",
            unfurl_links=False,
            thread_ts=thread,
            reply_broadcast=True if thread else None,
        )
    except SlackApiError as error:
        code = str(error.response.get("error") or "")
        code = code if code.isidentifier() else "an answer that is not Slack's"
        refusal = f"Slack refused the message to {channel}: {code}. {_ADVICE.get(code, '')}".strip()
        raise SentinelError(refusal) from None
    except (SlackClientError, OSError, HTTPException, ValueError):
        raise SentinelError("Slack can't be reached.", transient=True) from None
    return thread or str(answer["ts"])


def _blocks(message: Message) -> list[dict[str, Any]]:
    """Slack reads no markup in `plain_text`, so a name can't ping a channel or pose as a link."""

    def plain(text: str, most: int) -> dict[str, Any]:
        return {"type": "plain_text", "text": text if len(text) <= most else text[: most - 3] + "...", "emoji": False}

    blocks: list[dict[str, Any]] = [{"type": "header", "text": plain(message.title, 150)}]
    blocks += [{"type": "section", "text": plain(f"{label}: {line}", 3000)} for label, line in message.lines.items()]
    if links := "  ".join(f"<{escape(url, quote=False)}|{label}>" for label, url in message.links.items()):
        blocks.append({"type": "context", "elements": [{"type": "mrkdwn", "text": links}]})
    return blocks
