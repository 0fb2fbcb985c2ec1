"""Messages to Slack and to a webhook."""

from sentinel_dagster.integrations.notifications.message import Message
from sentinel_dagster.integrations.notifications.sending import destinations, send

__all__ = ["Message", "destinations", "send"]
