"""Sentinel inside Dagster and dbt, and what it exchanges with DataHub, Slack and webhooks."""
