"""Imports the heavy libraries once, and runs each program that `sitecustomize.py` hands over in a fork of itself.

Each program still has a process of its own, with its arguments, environment, folder and open files, and imports
Sentinel afresh. It is only spared the seconds that dbt, Dagster and pyiceberg take to start.
"""

import atexit
import contextvars
import fcntl
import gc
import json
import os
import runpy
import select
import signal
import socket
import sys
import tempfile
import threading
import traceback
import warnings
from importlib import import_module
from pathlib import Path

LIBRARIES = """
    alembic.command dagster._cli dagster._daemon.cli dagster_dbt dagster_webserver.cli dbt.adapters.duckdb
    dbt.cli.main dbt.task.build duckdb pandas pyarrow.dataset pyiceberg.catalog.sql pyiceberg.io.pyarrow
    sqlglot.dialects.duckdb sqlglot.optimizer dagster_snowflake dbt.adapters.snowflake
"""
DBT_PROJECT = {
    "dbt_project.yml": "{name: warm, profile: warm}",
    "profiles.yml": "warm: {target: a, outputs: {a: {type: duckdb}}}",
    "models/a.sql": "select 1 as id",
    "models/a.yml": "{models: [{name: a, columns: [{name: id, data_tests: [unique]}]}], sources: [{name: b}]}",
}


def warm_up():
    with warnings.catch_warnings(action="ignore"):
        for name in LIBRARIES.split():
            import_module(name)

    from dbt.cli.main import dbtRunner
    from dbt_common.tests import enable_test_caching

    # dbt's first parse reads its own macros and builds its schemas, which takes ten times as long as the rest.
    enable_test_caching()
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "models").mkdir()
        for name, text in DBT_PROJECT.items():
            Path(folder, name).write_text(text)
        # The static parser would start a pool of threads, for which a fork then waits for ever.
        options = ["--quiet", "--log-level-file", "none", "--no-static-parser"]
        places = ["--project-dir", folder, "--profiles-dir", folder]
        done = contextvars.Context().run(dbtRunner().invoke, ["parse", *options, *places])
    assert done.success, done.exception
    assert "sentinel_dagster" not in sys.modules


def run(arguments):
    """As `python ARGUMENTS` would."""
    match arguments:
        case ["-m", module, *rest]:
            sys.argv[1:], sys.path[:0] = rest, [str(Path.cwd())]
            runpy.run_module(module, run_name="__main__", alter_sys=True)
        case ["-c", code, *rest]:
            sys.argv, sys.path[:0] = ["-c", *rest], [""]
            exec(code, {"__name__": "__main__"})
        case [script, *_]:
            sys.argv, sys.path[:0] = arguments, [str(Path(script).resolve().parent)]
            runpy.run_path(script, run_name="__main__")


def become(request, files):
    """Takes the caller's place, runs its program, and returns the exit code."""
    # Out of the way first, as one of them may have the number that another needs.
    moved = [fcntl.fcntl(file, fcntl.F_DUPFD, 200) for file in files]
    for file in files:
        os.close(file)
    for file, number in zip(moved, request["files"], strict=True):
        os.dup2(file, number)
        os.close(file)
    os.chdir(request["folder"])
    os.environ.clear()
    os.environ.update(request["environment"])
    sys.path[:] = request["path"]
    try:
        run(request["arguments"])
    except SystemExit as stop:
        if not isinstance(stop.code, int | None):
            print(stop.code, file=sys.stderr)
            return 1
        return stop.code or 0
    except BaseException:
        traceback.print_exc()
        return 1
    finally:
        threading._shutdown()
        atexit._run_exitfuncs()
        sys.stdout.flush()
        sys.stderr.flush()
    return 0


def attend(caller):
    """Tells the caller how its program ended. If the caller is killed, so is the program, with its children."""
    os.setpgid(0, 0)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    files = socket.recv_fds(caller, 1, 64)[1]
    with caller.makefile() as lines:
        request = json.loads(lines.readline())
    if not (program := os.fork()):
        caller.close()
        os._exit(become(request, files))
    threading.Thread(target=lambda: (caller.recv(1), os.killpg(0, signal.SIGKILL))).start()
    caller.sendall(b"%d" % os.waitstatus_to_exitcode(os.waitpid(program, 0)[1]))


def serve(listener):
    """Until standard input closes."""
    gc.set_threshold(50_000)
    # Whatever the libraries keep open must leave the low numbers to the callers' files.
    reserved = [os.dup(0) for _ in range(100)]
    warm_up()
    for file in reserved:
        os.close(file)
    gc.freeze()
    print("ready", flush=True)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while sys.stdin not in select.select([listener, sys.stdin], [], [])[0]:
        with listener.accept()[0] as caller:
            if not os.fork():
                try:
                    listener.close()
                    attend(caller)
                finally:
                    os._exit(0)


if __name__ == "__main__":
    serve(socket.socket(fileno=int(sys.argv[1])))
