"""`sentinel diff --html`: one page that needs no other file, no script and no network."""

from collections.abc import Sequence
from importlib.resources import files

from jinja2 import Environment, StrictUndefined

from sentinel_dagster.cli.diff_words import cell, headline, notes
from sentinel_dagster.compare import Comparison
from sentinel_dagster.config import Settings
from sentinel_dagster.model import Verdict, now

_WORST_FIRST = (Verdict.ERROR, Verdict.DRIFTED, Verdict.LAGGING, Verdict.IN_SYNC)


def page(results: Sequence[Comparison], settings: Settings) -> str:
    templates = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    templates.filters |= {"cell": cell, "headline": headline, "notes": notes, "number": "{:,}".format}
    template = templates.from_string(files(__package__).joinpath("diff_page.html").read_text(encoding="utf-8"))
    ordered = sorted(results, key=lambda result: _WORST_FIRST.index(result.verdict))
    return template.render(results=ordered, copies=settings.copies, at=now())
