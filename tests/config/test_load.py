from datetime import timedelta
from decimal import Decimal

import pytest
import yaml

from sentinel_dagster import SentinelError
from sentinel_dagster.config import TableName, load_settings, parse_duration

BASE = """\
connections:
  db: {type: duckdb, path: data/shop.duckdb}
copies:
  orders:
    source: db.main.live_orders
    copy: db.main.orders
"""


@pytest.fixture
def load(tmp_path):
    def load(text, encoding="utf-8"):
        (tmp_path / "sentinel.yaml").write_bytes(text.encode(encoding))
        return load_settings(tmp_path / "sentinel.yaml")

    return load


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (BASE + "    keys: id", ':7: copies.orders has no option "keys". Did you mean "key"?'),
        (BASE + "enviroment: dev", ':7: the file has no option "enviroment". Did you mean "environment"?'),
        (BASE.replace("path:", "pth:"), ':2: connections.db has no option "pth". Did you mean "path"?'),
        (BASE.replace("type: duckdb", "type: duckbd"), 'unknown type "duckbd". Did you mean "duckdb"?'),
        (BASE.replace("copy: db.", "copy: dbb."), ':6: copies.orders.copy names the unknown connection "dbb"'),
        (BASE.replace("    copy: db.main.orders\n", ""), ':4: copies.orders needs the option "copy"'),
        (BASE + "    copy: db.main.other", ":7: copies.orders.copy is also set on line 6"),
        (BASE + "    max_lag: 15", ":7: copies.orders.max_lag must be a length of time with its unit"),
        (BASE + "    tolerance: {amount: -1}", "copies.orders.tolerance.amount must be a number of zero or more"),
        (BASE + "    trim: maybe", "copies.orders.trim must be true or false"),
        (BASE + "state: ${NOT_SET_ANYWHERE}", ":7: state needs the environment variable NOT_SET_ANYWHERE"),
        (BASE + "\tkey: id", ":7: this is not valid YAML"),
        (BASE + "dbt: &loop {project: *loop}", "limit of 20 levels"),
        ("", 'needs the sections "connections" and "copies"'),
    ],
)
def test_a_mistake_is_named_with_its_line(load, text, message):
    with pytest.raises(SentinelError) as refused:
        load(text)
    assert message in str(refused.value)


def test_a_syntax_error_does_not_quote_a_password(load):
    with pytest.raises(SentinelError) as refused:
        load("connections:\n  a: {password: 'hunter2-secret\n")
    assert "hunter2" not in str(refused.value)


@pytest.mark.parametrize(("written", "seconds"), [("0", 0), ("90s", 90), ("1H 30m", 5400), ("1.5 hours", 5400)])
def test_durations_are_read_as_people_write_them(load, written, seconds):
    assert load(f"{BASE}    max_lag: {written}").copies["orders"].max_lag == timedelta(seconds=seconds)


def test_names_that_yaml_would_take_for_other_things_stay_names(load):
    copy = load(BASE + "    key: no\n    ignore: [2024, 010, on]\n    tolerance: {rate: 0.1%}").copies["orders"]
    assert (copy.key, copy.ignore) == (("no",), ("2024", "010", "on"))
    assert copy.tolerance["rate"].of(1000) == Decimal(1)


def test_a_quoted_table_name_keeps_its_dots(load):
    source = load(BASE.replace("main.live_orders", 'main."Live.Orders"')).copies["orders"].source
    assert (source.parts, source.quoted) == (("main", "Live.Orders"), (False, True))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_loads(load, tmp_path, encoding):
    assert load(BASE.replace("\n", "\r\n"), encoding).connections["db"].path == tmp_path / "data/shop.duckdb"


def test_variables_come_from_the_environment_then_from_dotenv(load, tmp_path, monkeypatch):
    monkeypatch.setattr("os.environ", {"STAGE": "real"})
    (tmp_path / ".env").write_text("STAGE=file\r\nHUB_TOKEN='a: #b'\r\n")
    settings = load(BASE + "environment: ${STAGE}\ndatahub:\n  server: ${HUB:-http://127.0.0.1}\n  token: ${HUB_TOKEN}")
    assert (settings.environment, settings.datahub.server) == ("real", "http://127.0.0.1")
    assert "a: #b" in settings.secrets
    assert "a: #b" not in repr(settings)


@pytest.fixture
def dotenv(load, tmp_path, monkeypatch):
    def dotenv(text, encoding="utf-8"):
        monkeypatch.setattr("os.environ", environment := {})
        (tmp_path / ".env").write_bytes(text.encode(encoding))
        load(BASE)
        return environment

    return dotenv


@pytest.mark.parametrize(
    "text",
    [
        f"---\n{BASE}...\n",
        f"%YAML 1.1\n---\n{BASE}---\n# nothing more\n",
        BASE.replace("\n", "\r"),
        BASE.replace(" ", "\xa0"),
        BASE.replace("copies", "\u200bcopies"),
        BASE.replace("duckdb,", "DuckDB,"),
    ],
)
def test_markers_line_ends_and_pasted_spaces_change_nothing(load, text):
    assert load(text) == load(BASE)


def test_a_no_break_space_in_quotes_is_data(load):
    assert load(f"{BASE}    where:\xa0city = 'Le\xa0Mans'").copies["orders"].where == "city = 'Le\xa0Mans'"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (BASE + "---\nmode: observe", ":8: a second YAML document"),
        (BASE + "    protected: [\u201cemail\u201d]", ":7: this has curly quotes"),
        (BASE + "\tkey: id", "Indent with spaces"),
        (f"```yaml\n{BASE}```", "Remove the lines with ```"),
        (BASE.replace("duckdb,", "duckdb.,"), 'unknown type "duckdb.". Did you mean "duckdb"?'),
        (BASE + "    where: 'open\n    key: id\n", ":7: this is not valid YAML"),
        (BASE.replace("db.main.orders", '"db"."main"."orders"'), "may need 'single quotes'"),
        (BASE.replace("db.main.orders", "db. .orders"), ":6: copies.orders.copy must be a connection"),
        (BASE.replace("db.main.orders", "db.[main.orders"), ":6: copies.orders.copy must be a connection"),
        (BASE.replace("copy: db.", "copy: DB."), 'unknown connection "DB". Did you mean "db"?'),
        (BASE.replace("type:", "Type:"), ':2: connections.db has no option "Type". Did you mean "type"?'),
        (BASE + "    Max-Lag: 1h", 'Did you mean "max_lag"?'),
        (BASE.replace("duckdb, path", "iceberg, Catalog-Type"), 'Did you mean "catalog_type"?'),
        (BASE.replace("duckdb, path", "iceberg, Warehouse"), 'Did you mean "warehouse"?'),
        (BASE.replace("duckdb, path", "snowflake, QUERY_TAG"), 'Did you mean "query_tag"?'),
        (BASE.replace("data/", "~no-such-person/"), ":2: connections.db.path starts with ~"),
        (BASE + "    warn_up_to: 1e999999999%", "must be a number"),
        (BASE + "    max_lag: 1M", "could be minutes or months"),
        (BASE + "    max_lag: 1 month", "give days"),
        (BASE + "    max_lag: P1M", "give days"),
    ],
)
def test_what_cannot_be_read_for_certain_is_refused_with_the_cause(load, text, message):
    with pytest.raises(SentinelError) as refused:
        load(text)
    assert message in str(refused.value)


def test_another_encoding_is_refused_with_its_line(load):
    with pytest.raises(SentinelError, match=":7: this is not UTF-8"):
        load(BASE + "    where: city = 'Zürich'", "cp1252")


@pytest.mark.parametrize("loader", [yaml.SafeLoader, getattr(yaml, "CSafeLoader", yaml.SafeLoader)])
@pytest.mark.parametrize(
    "entry",
    [
        "\n    password: *hunter2",
        "\n    password: !hunter2",
        "\n    password: !hunter2!x",
        "\n    args: {a: !!int hunter2}",
        "\n    type: postgres://me:hunter2@db",
        "{type: postgres, url:hunter2}",
        "{type: snowflake, password: a,hunter2}",
    ],
)
def test_a_password_that_yaml_takes_for_syntax_is_refused_and_not_quoted(load, monkeypatch, loader, entry):
    monkeypatch.setattr("sentinel_dagster.config.document._LOADER", loader)
    with pytest.raises(SentinelError) as refused:
        load(f"copies: {{}}\nconnections:\n  a: {entry}\n")
    assert "hunter2" not in str(refused.value)


def test_a_drivers_arguments_are_numbers_only_where_plainly_so(load):
    settings = load("copies: {}\nconnections:\n  a: {type: snowflake, args: {a: 443, b: 0123, c: 0x_, d: true}}")
    assert settings.connections["a"].model_extra == {"args": {"a": 443, "b": "0123", "c": "0x_", "d": True}}


@pytest.mark.parametrize(
    "written",
    ["1h30m", "1.5h", "90 Minutes", "1H 30M", "1 hour, 30 minutes", "1 hr and 30 min", "PT1H30M", "01:30:00"],
)
def test_an_hour_and_a_half_has_many_spellings(load, written):
    assert load(f"{BASE}    max_lag: {written}").copies["orders"].max_lag == timedelta(minutes=90)


@pytest.mark.parametrize(
    ("written", "seconds"), [("500ms", 0.5), (".5h", 1800), ("P1DT1M", 86460), ("1 day, 0:00:01", 86401)]
)
def test_short_and_long_durations_are_read(written, seconds):
    assert parse_duration(written) == timedelta(seconds=seconds)


@pytest.mark.parametrize("written", ["15", "1h30", "01:30", "1,5h", "1,000s", "1 000s", "-1h", "1y", "P", "1:2:00:00"])
def test_an_ambiguous_duration_is_not_guessed(written):
    with pytest.raises(ValueError, match="length of time"):
        parse_duration(written)


@pytest.mark.parametrize(
    ("written", "last", "is_quoted"),
    [
        ("db . main . Orders", "Orders", False),
        ("`db`.`main`.`Orders`", "Orders", False),
        ("[db].[main].[Order Lines]", "Order Lines", False),
        ("db.main.'Orders'", "Orders", False),
        ("db.main.[a.b]", "a.b", True),
        ('"db" . main . "a""b"', 'a"b', True),
        ("db.main.\u201cOrders\u201d", "Orders", True),
    ],
)
def test_table_names_are_read_in_any_dialects_quotes(written, last, is_quoted):
    name = TableName.parse(written)
    assert name == TableName("db", ("main", last), (False, is_quoted)) == TableName.parse(str(name))


def test_names_may_be_listed_with_commas(load):
    urn = "urn:li:dataset:(urn:li:dataPlatform:duckdb,a.b,PROD)"
    settings = load(f"{BASE}    key: a, b\n    ignore: ['c, d']\nnot_phantoms: {urn}")
    assert (settings.copies["orders"].key, settings.copies["orders"].ignore) == (("a", "b"), ("c, d",))
    assert settings.not_phantoms == (urn,)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le"])
def test_dotenv_is_read_as_shells_and_editors_write_it(dotenv, encoding):
    text = "# keys\r\nexport\xa0A=1 # one\r\n\r\nB = \"ä #b\" # two\r\nC='x\r\ny'\r\nD=${A}${E:-2}\r\nF=\r\n"
    assert dotenv(text, encoding) == {"A": "1", "B": "ä #b", "C": "x\ny", "D": "12", "F": ""}


@pytest.mark.parametrize(
    "line",
    ["hunter2", "B: hunter2", 'B="hunter2', "set B=hunter2", "$env:B='hunter2'", "B=\u201chunter2\u201d", "B=\0"],
)
def test_a_bad_line_of_dotenv_is_named_and_not_quoted(dotenv, line):
    with pytest.raises(SentinelError, match=r"\.env:3: ") as refused:
        dotenv(f"A=1\n\n{line}\nC=2\n")
    assert "hunter2" not in str(refused.value).partition(".env")[2]


@pytest.mark.parametrize("text", ["#" * 100_001, "A=1\n" + "A=${A}${A}\n" * 60], ids=["large", "doubling"])
def test_dotenv_has_a_limit(dotenv, text):
    with pytest.raises(SentinelError, match="limit of 100,000 bytes"):
        dotenv(text)


PAST_LIMITS = {
    "large": "#" * 2_000_001,
    "brackets": "[" * 1_000_000,
    "dashes": "- " * 500_000,
    "values": "[" + "1," * 900_000 + "]",
    "aliases": "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(12)),
    "merges": "a0: &a0 {}\n" + "".join(f"a{n + 1}: &a{n + 1} {{<<: [*a{n}, *a{n}]}}\n" for n in range(50)),
    "own merge": "a: &a {<<: *a}",
    "long alias": f"a: &a {'x' * 500_000}\nb: [{'*a,' * 1000}]",
}


@pytest.mark.parametrize("kind", PAST_LIMITS)
def test_a_file_past_a_limit_is_refused(load, kind):
    with pytest.raises(SentinelError, match=r"limit of|passes 2,000,000"):
        load(PAST_LIMITS[kind])


def test_write_with_must_name_a_connection_and_not_its_type(tmp_path):
    path = tmp_path / "sentinel.yaml"
    path.write_text("connections: {db: {type: duckdb, path: a}}\ncopies: {}\nrepair: {write_with: {db: duckdb}}")
    with pytest.raises(SentinelError, match="must name two connections of one type"):
        load_settings(path)
