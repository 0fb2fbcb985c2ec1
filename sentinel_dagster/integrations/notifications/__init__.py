"""Messages to Slack and to a webhook."""
