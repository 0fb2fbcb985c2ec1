"""`sentinel ask`."""

from dataclasses import asdict
from pathlib import Path

import click

from sentinel_dagster import diagnosis
from sentinel_dagster.cli.incidents import narrating
from sentinel_dagster.cli.options import command, open_project
from sentinel_dagster.cli.terminal import counted, print_json, print_table, progress, say, text, warn


@command(json=True)
@click.argument("question")
@click.option("--sql", "is_sql", is_flag=True, help="QUESTION is a query of your own. It needs no Claude.")
def ask(question: str, is_sql: bool, config: Path, as_json: bool) -> None:
    """Answer a question with one read-only query, with protected columns masked.

    Exits 2, and says why, if the query is refused.
    """
    if not question.strip():
        raise click.UsageError("The question is empty.")
    app = open_project(config)
    with progress() as report:
        if is_sql:
            answer, words, tokens = app.queries().run(question), "", 0
        else:
            answer, words, tokens = diagnosis.ask(
                question, app.queries(), app.diagnoser.accounts(None), narrating(report)
            )
    if as_json:
        print_json(asdict(answer) | {"answer": words, "tokens": tokens})
        return
    say(text(answer.sql, "dim"))
    rows = ([text("NULL", "dim") if cell is None else cell for cell in row] for row in answer.rows)
    print_table(answer.columns, rows)
    notes = [f"{counted(len(answer.rows), 'row')}."]
    if answer.has_more:
        notes.append("There are more: narrow the query, or raise `ask.max_rows`.")
    if answer.masked:
        notes.append(f"Masked: {', '.join(answer.masked)}.")
    if tokens:
        notes.append(f"{app.settings.claude.model}, {tokens:,} tokens.")
    say(text(" ".join(notes), "dim"))
    if words:
        say(words)
    warn(*answer.warnings)
