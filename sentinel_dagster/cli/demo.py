"""`sentinel init` writes the reference deployment, and `sentinel demo` drives it in the folder of sentinel.yaml."""

import os
import shlex
import shutil
import sys
from contextlib import redirect_stdout
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import click
from dotenv import set_key

from sentinel_dagster.app import App
from sentinel_dagster.cli.catalog import retract_demo
from sentinel_dagster.cli.options import config_option, load_app
from sentinel_dagster.cli.scan import run_scans
from sentinel_dagster.cli.terminal import console, progress, say, text
from sentinel_dagster.errors import SentinelError, needs_extra, suggest
from sentinel_dagster.model import quietly
from sentinel_dagster.repair.approvals import whoami

_FOLDERS = ("assets", "sensors", "dbt_project", "snowflake_sql")
_FILES = ("dagster.yaml", "definitions.py", "sentinel.yaml", "workspace.yaml")
_IGNORED = (".env", ".dagster/", ".sentinel/", "data/", "__pycache__/", "target/", "logs/", ".user.yml")


@click.command()
@click.argument("folder", metavar="DIR", type=click.Path(path_type=Path))
@click.option(
    "--warehouse", type=click.Choice(["duckdb", "snowflake"], case_sensitive=False), default="duckdb", show_default=True
)
def init(folder: Path, warehouse: str) -> None:
    """Write the reference deployment into DIR: a small shop to try and to start from."""
    package = Path(__file__).parent.parent
    template = package / "template" if (package / "template").is_dir() else package.parent  # a wheel, or a checkout
    if taken := [name for name in (*_FOLDERS, *_FILES) if (folder / name).exists()]:
        raise SentinelError(f"{folder} already has {', '.join(taken)}. Nothing was written; choose a new folder.")
    folder.mkdir(parents=True, exist_ok=True)
    left_out = shutil.ignore_patterns(*(pattern.strip("/") for pattern in _IGNORED))
    for name in _FOLDERS:
        shutil.copytree(template / name, folder / name, ignore=left_out)
    for name in _FILES:
        shutil.copy(template / name, folder / name)
    with (folder / ".gitignore").open("a") as ignored:
        ignored.write(("\n" if ignored.tell() else "") + "\n".join(_IGNORED) + "\n")
    say(f"Wrote the reference deployment to {folder}.")
    if warehouse == "snowflake":
        _point_at_snowflake(template, folder)
    say("Next:")
    for command in (f"cd {shlex.quote(str(folder))}", "sentinel demo reset", "sentinel scan", "sentinel demo ui"):
        say(f"  {command}")


def _point_at_snowflake(template: Path, folder: Path) -> None:
    shutil.copy(template / "sentinel.snowflake.yaml", folder / "sentinel.yaml")
    profiles = folder / "dbt_project" / "profiles.yml"
    profiles.write_text(profiles.read_text().replace("'DBT_TARGET', 'local'", "'DBT_TARGET', 'snowflake'"))
    say("Set SNOWFLAKE_ACCOUNT, SNOWFLAKE_USER and SNOWFLAKE_KEY_PATH, or put them in a file .env there.")
    say(
        "As ACCOUNTADMIN, a reset replaces the databases SENTINEL_SHOP and SENTINEL_SHOP_SHARE, and creates the roles "
        "SENTINEL and SENTINEL_REPAIR and the warehouse SENTINEL. snowflake_sql/ has all that it runs."
    )
    if not all(find_spec(module) for module in ("dagster_snowflake", "dbt.adapters.snowflake")):
        say('It needs two extras. In your clone of Sentinel, run: pip install ".[snowflake,dbt-snowflake]"')


class _Demo(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except (click.Abort, click.exceptions.Exit):
            raise
        except RuntimeError as error:  # How the deployment's own code says what went wrong.
            raise SentinelError(str(error)) from None


@click.group(cls=_Demo)
def demo() -> None:
    """Try Sentinel on a small shop: break its data, and watch the loop."""
    os.environ |= {"DAGSTER_DISABLE_TELEMETRY": "1", "DO_NOT_TRACK": "1", "DBT_SEND_ANONYMOUS_USAGE_STATS": "false"}


def _open(config: Path, *, built: bool = True) -> tuple[App, Any]:
    """The application, and the deployment's own module of data and faults."""
    app = load_app(config)
    root = app.settings.root
    if not all((root / "assets" / name).is_file() for name in ("shop.py", "storage.py")):
        raise SentinelError(f"{root} is not the reference deployment. Write one with `sentinel init DIR` and go there.")
    sys.path.insert(0, str(root))
    with needs_extra("The demo on Snowflake", "snowflake,dbt-snowflake"):
        if any(connection.type == "snowflake" for connection in app.settings.connections.values()):
            import_module("dbt.adapters.snowflake")
        shop = import_module("assets.shop")
    if built and not shop.is_built():
        raise SentinelError("The demo has no data yet. Run `sentinel demo reset` first.")
    return app, shop


def _reset(app: App, shop: Any) -> None:
    if app.settings.is_shared:
        raise SentinelError("A reset forgets all incidents, and others may use the ledger in `state`. Unset that.")
    if others := app.settings.copies.keys() - {"revenue", "customers", "share"}:
        raise SentinelError(
            f"A reset forgets all incidents, and there are copies of your own here ({', '.join(sorted(others))}). "
            "Try the demo in a folder of its own, from `sentinel init DIR`."
        )
    with progress("Seeding the sources, copying them and running dbt"):
        shop.reset()
        retract_demo(app)
        app.recorder.reset()
        for name, copy in app.settings.copies.items():
            if copy.publish:
                app.copies.check(name).run(None, quietly, for_gate=False)  # dbt's view needs the published table
        if hasattr(shop, "build_models"):  # A deployment from an earlier `sentinel init` builds them in `reset`.
            shop.build_models()
    set_key(app.settings.root / ".env", "SHOP_OWNER", whoami())
    shutil.rmtree(app.settings.folder / "prevention", ignore_errors=True)
    (app.settings.folder / "catalog.json").unlink(missing_ok=True)
    place = getattr(shop, "PLACE", "in Iceberg, copied to DuckDB")
    say(f"The shop is clean: {shop.ORDERS:,} orders and {shop.CUSTOMERS:,} customers {place}.")


def _dagster_home(root: Path) -> Path:
    home = root / ".dagster"
    home.mkdir(exist_ok=True)
    shutil.copy(root / "dagster.yaml", home)
    return home


@demo.command()
@config_option
def reset(config: Path) -> None:
    """Build the demo's data afresh, clean, and forget its incidents."""
    _reset(*_open(config, built=False))


@demo.command("break")
@click.argument("fault")
@config_option
def break_(fault: str, config: Path) -> None:
    """Put a fault into the data. Sentinel is not told.

    FAULT is stale, dropped-column, negative-amounts, phantom, bad-source or stalled-source, or on Snowflake
    stopped-share.
    """
    faults = _open(config)[1].FAULTS
    if fault not in faults:
        raise SentinelError(f'This deployment has no fault "{fault}". {suggest(fault, faults)}')
    say(faults[fault]())


@demo.command()
@config_option
def fix(config: Path) -> None:
    """Undo the fault in the data, and nothing else."""
    say(" ".join(_open(config)[1].fix()) or "The data has no fault to undo.")


@demo.command()
@config_option
def refresh(config: Path) -> None:
    """Copy the orders afresh, as materializing revenue_copy in Dagster does."""
    say(f"revenue_copy was refreshed with {_open(config)[1].refresh('revenue_copy'):,} rows.")


@demo.command()
@click.option("--port", default=3000, show_default=True)
@config_option
def ui(port: int, config: Path) -> None:
    """Start Dagster's daemon and its UI."""
    app, shop = _open(config, built=False)
    if not shop.is_built():
        _reset(app, shop)
    os.chdir(app.settings.root)
    os.environ["DAGSTER_HOME"] = str(_dagster_home(app.settings.root))
    say(f"Dagster's UI will be at http://127.0.0.1:{port}. Ctrl+C stops it.")
    os.execv(sys.executable, [sys.executable, "-m", "dagster", "dev", "-w", "workspace.yaml", "-p", str(port)])


@demo.command()
@config_option
def play(config: Path) -> None:
    """Play the whole story: clean, broken, diagnosed, held, repaired, released."""
    from sentinel_dagster.integrations.dagster import describe, load_definitions

    app, shop = _open(config, built=False)

    def chapter(title: str) -> None:
        say()
        console().rule(text(title, "bold"), align="left", style="dim")

    def scan(*names: str, expect: int) -> None:
        if run_scans(app, names) != expect:
            raise SentinelError("The scan did not end as the story expects. Its output is above.")

    chapter("1. Clean")
    _reset(app, shop)
    with progress("Loading the Dagster project"):
        defs = load_definitions(app.settings)
        describe(app, defs, is_fresh=True)
    scan(expect=0)
    chapter("2. Broken")
    say(shop.FAULTS["dropped-column"](), "No job fails, and the copy still has the old values.")
    chapter("3. Found and diagnosed")
    scan("revenue", expect=1)
    chapter("4. Held: someone launches every asset in Dagster")
    _launch(app, defs)
    say("That run refreshed the copy, so it now equals its source. The column is still gone, so the hold stays.")
    chapter("5. Repaired")
    say(" ".join(shop.fix()))
    say(f"revenue_copy was refreshed with {shop.refresh('revenue_copy'):,} rows.")
    chapter("6. Released")
    scan("revenue", expect=0)
    _launch(app, defs)
    say()
    command = "make ui" if os.environ.get("MAKELEVEL") else "sentinel demo ui"
    say("To see all this in Dagster's UI, run:", text(command, "bold"))


def _launch(app: App, defs: Any) -> None:
    import dagster as dg

    assets = defs.resolve_asset_graph()
    keys = [key for key in assets.toposorted_asset_keys if key in assets.materializable_asset_keys]
    log = _dagster_home(app.settings.root) / "play.log"
    with progress() as report, dg.DagsterInstance.from_config(str(log.parent)) as instance, log.open("w") as output:
        report("Dagster is running the copies, dbt and the churn model")
        with redirect_stdout(output):
            result = defs.resolve_implicit_global_asset_job_def().execute_in_process(
                {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}},
                instance=instance,
                asset_selection=keys,
                raise_on_error=False,
            )
    if not result.success:
        raise SentinelError(f"The Dagster run failed. See {log}, or the run in `sentinel demo ui`.")
    built = {event.asset_key for event in result.get_asset_materialization_events()}
    say(text("  built", "bold green"), ", ".join(key.to_user_string() for key in keys if key in built))
    for event in result.get_asset_observation_events():
        if why := event.asset_observation_data.asset_observation.metadata.get("why"):
            say(text("  not built", "bold red"), why.value)
