"""The manual names what the product has, and its examples are valid."""

import importlib.util
import json
import re
import shlex
import sys
from contextlib import suppress
from dataclasses import fields
from itertools import takewhile
from pathlib import Path
from textwrap import dedent, indent
from typing import get_args
from unittest.mock import MagicMock

import click
import dagster as dg
import pytest
import yaml
from dagster._core.instance.config import dagster_instance_config
from dagster._core.workspace.config_schema import ensure_workspace_config
from dotenv import dotenv_values
from pydantic import BaseModel

from sentinel_dagster.cli import main
from sentinel_dagster.config import CopySettings, Settings, load_settings
from sentinel_dagster.config.connections import config_class
from sentinel_dagster.integrations.notifications.sending import Message
from sentinel_dagster.integrations.webhooks import quality

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
REFERENCE = ROOT / "docs/reference/configuration.md"
PRODUCTION = ROOT / "production"
BLOCK = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.DOTALL | re.MULTILINE)
CODE = re.compile(r"`([^`]+)`")
# What an example may leave out.
BASE = {
    "connections": {
        "lake": {"type": "iceberg"},
        "local": {"type": "duckdb", "path": "warehouse.duckdb"},
        "prod": {"type": "snowflake"},
        "prod_writer": {"type": "snowflake"},
        "app": {"type": "postgres", "url": "postgresql://"},
        "warehouse": {"type": "duckdb", "path": "warehouse.duckdb"},
        "warehouse_writer": {"type": "duckdb", "path": "warehouse.duckdb"},
    },
    "copies": {},
}

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def each_block(language):
    found = [
        pytest.param(dedent(block[2]), id=f"{page.name}:{block.string.count(chr(10), 0, block.start()) + 1}")
        for page in PAGES
        for block in BLOCK.finditer(page.read_text())
        if block[1] == language
    ]
    assert found
    return pytest.mark.parametrize("block", found)


def options_of(model):
    return {field.alias or name: field for name, field in model.model_fields.items()}


def options(annotation):
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        for name, field in options_of(annotation).items():
            yield name
            yield from options(field.annotation)
    for inner in get_args(annotation):
        yield from options(inner)


def test_every_option_is_in_the_manual():
    manual = "".join(page.read_text() for page in PAGES)
    assert [name for name in options(Settings) if not re.search(rf"[`. {{]{name}[`:.]", manual)] == []


def test_every_command_is_in_the_manual():
    listed = set(re.findall(r"^\| `sentinel ([\w-]+)", (ROOT / "docs/reference/commands.md").read_text(), re.MULTILINE))
    assert listed == set(main.list_commands(None))


@each_page
def test_links_lead_somewhere(page):
    for target, heading in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if heading:
            titles = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert heading in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]


def test_the_pages_that_a_newcomer_reads_stay_short():
    pages = [page for page in PAGES if page.parent.name in ("start", "guides")]
    assert 2_000 < sum(len(page.read_text().split()) for page in pages) < 8_000


# Commands


def parse(arguments, *, whole):
    """As the command would, and runs nothing. A mention in a sentence need not be `whole`."""
    command, context = main, click.Context(main, **main.context_settings)
    while isinstance(command, click.Group) and arguments and not arguments[0].startswith("-"):
        name, *arguments = arguments
        command = command.get_command(context, name) or context.fail(f"There is no command {name}.")
    excused = (click.exceptions.Exit, *([] if whole else [click.MissingParameter, click.exceptions.NoArgsIsHelpError]))
    try:
        with suppress(*excused):
            command.make_context("sentinel", list(arguments), parent=context)
    except click.BadParameter as error:
        # A word in capitals stands for a value.
        if whole or not any(word.isupper() and repr(word) in error.message for word in arguments):
            raise


def calls(line):
    """The arguments of each `sentinel` in a line of shell."""
    for start in re.finditer(r"(?:^|[$&|;(]|\b[A-Z_]+=\S* ) *sentinel ", line):
        words = shlex.shlex(line[start.end() :], posix=True, punctuation_chars=True)
        words.whitespace_split = True
        yield list(takewhile(lambda word: word.strip("();<>|&"), words))


def faulty_commands(text):
    blocks = [body for language, body in BLOCK.findall(text) if language in ("sh", "console", "")]
    lines = [(line, True) for body in blocks for line in body.replace("\\\n", " ").splitlines()]
    # In a sentence, brackets mark what is optional.
    lines += [(re.sub(r"[][]", "", " ".join(code.split())), False) for code in CODE.findall(BLOCK.sub("", text))]
    for line, whole in lines:
        for arguments in calls(line):
            try:
                parse(arguments, whole=whole)
            except click.UsageError as error:
                yield f"{line}: {error.format_message()}"


@each_page
def test_commands_parse(page):
    assert list(faulty_commands(page.read_text())) == []


@pytest.mark.parametrize(
    "text",
    [
        "Run `sentinel scna`.",
        "Run `sentinel demo\nmend`.",
        "Run `sentinel doctor [--yaml]`.",
        "Run `sentinel init shop --warehouse paper`.",
        "```sh\nsentinel release orders    # with no reason\n```",
        "   ```sh\n   held=$(sentinel holds --all) || exit 2\n   ```",
        "```console\n$ sentinel scan && sentinel gate one two\n```",
    ],
)
def test_a_wrong_command_is_noticed(text):
    assert len(list(faulty_commands(text))) == 1


# Settings


def snowflake_options():
    """From the source of dagster-snowflake's resource, as importing that takes longer than all these tests."""
    source = Path(importlib.util.find_spec("dagster_snowflake").origin).with_name("resources.py").read_text()
    return set(re.findall(r"^    (\w+?)_?: .* = Field\(", source, re.MULTILINE))


@pytest.fixture
def load(tmp_path, monkeypatch):
    def load(text):
        for name in re.findall(r"\$\{(\w+)\}", text):
            # It passes for an address, a key, a name and a path.
            monkeypatch.setenv(name, "https://example.com/0123456789")
        lacking = {name: section for name, section in BASE.items() if name not in (yaml.safe_load(text) or ())}
        (tmp_path / "sentinel.yaml").write_text(text + "\n" + (yaml.safe_dump(lacking) if lacking else ""))
        settings = load_settings(tmp_path / "sentinel.yaml")
        for connection in settings.connections.values():
            if connection.type == "snowflake":  # Sentinel itself checks these only as it logs in
                assert connection.model_extra.keys() <= snowflake_options()
        return settings

    return load


@each_block("yaml")
def test_settings_are_valid(block, load):
    sections = yaml.safe_load(block)
    if sections.keys() == {"exposures"}:  # dbt's own
        return
    is_connections = all(isinstance(section, dict) and "type" in section for section in sections.values())
    settings = load("connections:\n" + indent(block, "  ") if is_connections else block)
    for name in re.findall(r"^(\w+): +# the defaults$", block, re.MULTILINE):
        assert getattr(settings, name) == Settings.model_fields[name].default


@pytest.mark.parametrize("page", ["README.md", "docs/start/your-project.md"])
def test_the_first_settings_that_a_newcomer_sees_stand_alone(page, tmp_path, monkeypatch):
    monkeypatch.setenv("APP_DATABASE_URL", "postgresql://")
    (tmp_path / "sentinel.yaml").write_text(re.search(r"```yaml\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)[1])
    assert load_settings(tmp_path / "sentinel.yaml").copies["orders"].key == ("order_id",)


def test_the_production_settings_are_valid(load):
    assert "://" in load((PRODUCTION / "sentinel.yaml").read_text()).state


def test_the_production_instance_is_valid(monkeypatch):
    """But for the run launcher's own options, whose schema is in dagster-k8s."""
    for name, value in dotenv_values(PRODUCTION / "env.example").items():
        monkeypatch.setenv(name, value)
    instance, _ = dagster_instance_config(str(PRODUCTION))
    assert instance["storage"]["postgres"]["postgres_db"]["scheme"] == "postgresql+psycopg2"
    ensure_workspace_config(yaml.safe_load((PRODUCTION / "workspace.yaml").read_text()), "workspace.yaml")


def test_the_example_environment_has_what_production_needs_and_no_more():
    files = "".join(path.read_text() for path in PRODUCTION.glob("*.yaml"))
    needed = {*re.findall(r"(?:\$\{|\{env: )(\w+)", files), "SENTINEL_SALT", "SENTINEL_SIGNING_KEY"}
    assert dotenv_values(PRODUCTION / "env.example").keys() == needed | {"ANTHROPIC_API_KEY"}


# Python and JSON


@pytest.fixture
def airflow(monkeypatch):
    """Sentinel's real tasks over a stand-in for Airflow, which has an environment of its own."""
    for name in ("airflow.sdk", "airflow.providers.standard.operators.python"):
        monkeypatch.setitem(sys.modules, name, MagicMock())
    spec = importlib.util.spec_from_file_location("sentinel_dagster.airflow", ROOT / "sentinel_dagster/airflow.py")
    monkeypatch.setitem(sys.modules, spec.name, importlib.util.module_from_spec(spec))
    spec.loader.exec_module(sys.modules[spec.name])


@each_block("python")
def test_python_runs(block, load, airflow, tmp_path, monkeypatch):
    load("copies: {orders: {source: lake.sales.orders, copy: local.main.orders}}")
    monkeypatch.chdir(tmp_path)
    tasks = {name: MagicMock() for name in ("refresh_copies", "build_finance_daily", "build_discount_report")}
    namespace = {"dg": dg, "defs": dg.Definitions(assets=[dg.AssetSpec("orders")]), **tasks}
    exec(block, namespace)
    dg.Definitions.validate_loadable(namespace["defs"])


@each_block("json")
def test_json_parses(block):
    document = json.loads(block)
    if "results" in document:
        quality.parse(block.encode())
    if "event" in document:
        assert document.keys() == {"version", *(field.name for field in fields(Message))}
    for server in document.get("mcpServers", {}).values():
        parse(server["args"], whole=True)


# Tables of options


def rows(text, first_heading):
    """The cells of each table whose first column has that heading."""
    tables = re.findall(rf"^\| {first_heading} \|.*\n\|-.*\n((?:\|.*\n)+)", text, re.MULTILINE)
    return [[cell.strip() for cell in row.split("|")[1:-1]] for table in tables for row in table.splitlines()]


def reference(title, first_heading):
    found = rows(REFERENCE.read_text().partition(f"\n## {title}\n")[2].partition("\n## ")[0], first_heading)
    assert found
    return found


def is_default(model, option, written, required):
    """Whether writing that value changes nothing."""
    return model.model_validate(required | {option: written}).__dict__ == model.model_validate(required).__dict__


@each_page
def test_tables_name_only_real_options(page):
    named = {
        name for row in rows(page.read_text(), "Option") for code in CODE.findall(row[0]) for name in code.split(".")
    }
    assert named - set(options(Settings)) == set()


@pytest.mark.parametrize(
    ("title", "model", "required"),
    [
        ("Copies", CopySettings, {"source": "lake.a", "copy": "lake.b"}),
        ("The deployment", Settings, {"connections": {}, "copies": {}}),
    ],
)
def test_the_reference_gives_the_real_defaults(title, model, required):
    known, listed = options_of(model), set(required)
    for names, defaults, meaning in reference(title, "Option"):
        names, defaults = CODE.findall(names), defaults.split(", ")
        listed.update(names)
        for name, written in zip(names, defaults * len(names) if len(defaults) == 1 else defaults, strict=True):
            real = known[name].get_default(call_default_factory=True)
            if value := CODE.fullmatch(written):
                assert is_default(model, name, value[1], required), name
            elif meaning.startswith("As for a copy"):
                assert real == options_of(CopySettings)[name].default, name
            else:  # words, such as "none", stand for an option that is unset, or for a section
                assert name in required or real in (None, (), {}) or isinstance(real, BaseModel), name
    assert listed == known.keys()


def test_the_reference_gives_each_connection_s_options_and_defaults():
    models = {
        "iceberg": (config_class("iceberg"), {}),
        "duckdb": (config_class("duckdb"), {"path": "warehouse.duckdb"}),
        "snowflake": (config_class("snowflake"), {}),
        "delta": (config_class("delta"), {"path": "lake"}),
        "mysql": (config_class("mysql"), {"url": "mysql://"}),
        "postgres": (config_class("postgres"), {"url": "postgresql://"}),
    }
    for kind, said in reference("Connections", "`type`"):
        model, required = models.pop(kind.strip("`"))
        listed = dict(re.findall(r"`(\w+)`(?: \(([^)]*)\))?", said.partition(". ")[0]))
        shared = {"type"} if kind == "`snowflake`" else {"type", "poll_interval", "daily_budget", "recheck_after"}
        shared |= {"scans_at_once", "most_rows_fetched"}
        assert listed.keys() == model.model_fields.keys() - shared
        for name, remark in listed.items():
            if value := CODE.fullmatch(remark.split(", ")[-1]):
                assert is_default(model, name, value[1], required | {"type": kind.strip("`")}), name
            else:
                assert name in {*required, "daily_budget"} or not model.model_fields[name].get_default(
                    call_default_factory=True
                ), name
    assert models == {}


def test_the_reference_names_only_variables_that_are_read():
    code = "".join(path.read_text() for path in [*ROOT.glob("sentinel_dagster/**/*.py"), ROOT / "dbt_sentinel.py"])
    named = [name for row in reference("Environment variables", "Name") for name in CODE.findall(row[0])]
    assert [name for name in named if f'"{name}"' not in code] == []
