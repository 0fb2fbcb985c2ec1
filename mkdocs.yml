site_name: Sentinel
strict: true
theme:
  name: readthedocs
  highlightjs: false # It would load from a CDN.
  navigation_depth: 2
markdown_extensions: [fenced_code, tables]
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
nav:
  - index.md
  - Start: [start/quickstart.md, start/your-project.md, start/concepts.md]
  - Guides:
      - guides/respond.md
      - guides/live-source.md
      - guides/wildcards.md
      - guides/sources.md
      - guides/hold-less.md
      - guides/protect-dashboards.md
      - guides/repair.md
      - guides/alerts.md
      - guides/outside-dagster.md
      - guides/database-load.md
      - guides/production.md
  - Reference:
      - reference/configuration.md
      - reference/commands.md
      - reference/dagster.md
      - reference/comparison.md
      - reference/lag.md
      - reference/loaders.md
      - reference/discover.md
      - reference/holds.md
      - reference/impact.md
      - reference/publishing.md
      - reference/diagnosis.md
      - reference/masking.md
      - reference/ask.md
      - reference/repairs.md
      - reference/approvals.md
      - reference/memory.md
      - reference/console.md
      - reference/notifications.md
      - reference/dbt-and-airflow.md
      - reference/datahub.md
      - reference/integrations.md
      - reference/operations.md
      - reference/deployment.md
      - reference/doctor.md
      - reference/security.md
      - reference/benchmarks.md
      - reference/alternatives.md
  - "Reference: engines":
      - reference/engines/index.md
      - reference/engines/delta.md
      - reference/engines/duckdb.md
      - reference/engines/iceberg.md
      - reference/engines/mysql.md
      - reference/engines/postgres.md
      - reference/engines/snowflake.md
  - Contributing: [contributing/architecture.md, contributing/adding-an-engine.md]
