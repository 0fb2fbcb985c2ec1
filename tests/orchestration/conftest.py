import dagster as dg
import pytest


@pytest.fixture
def project(project):
    """Every scan gets a run, which a test can count. `scan_in_sensor` brings the default back."""
    configure = project.configure
    project.configure = lambda *copy, **top: configure(*copy, **{"scan_in_sensor": 0} | top)
    project.configure()
    return project


@pytest.fixture
def instance(tmp_path):
    with dg.DagsterInstance.ephemeral(tempdir=str(tmp_path)) as instance:
        yield instance


@pytest.fixture
def launch(instance):
    """Runs the named assets, or all, as the UI's Materialize button does."""

    def launch(defs, *names, **options):
        keys = [dg.AssetKey(name.split("/")) for name in names] or list(
            defs.resolve_asset_graph().materializable_asset_keys
        )
        job = defs.resolve_implicit_global_asset_job_def()
        return job.execute_in_process(instance=instance, asset_selection=keys, raise_on_error=False, **options)

    return launch


@pytest.fixture
def tick(instance):
    """Evaluates a sensor, and keeps its cursor and reports its events as the daemon would."""
    cursors = {}

    def tick(defs, name):
        context = dg.build_sensor_context(instance, cursor=cursors.get(name), definitions=defs)
        result = defs.resolve_sensor_def(name).evaluate_tick(context)
        cursors[name] = result.cursor
        for event in result.asset_events:
            instance.report_runless_asset_event(event)
        return result

    return tick
