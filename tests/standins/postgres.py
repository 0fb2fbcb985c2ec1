"""A real Postgres server on loopback, for as long as the block runs."""

import os
import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit

PASSWORD = "correct-horse-battery"
# Debian and Ubuntu keep the server's programs off PATH. Give these to the `program` fixture.
INITDB = ("initdb", *map(str, sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"), reverse=True)))


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextmanager
def postgres(initdb=None, standby_of=None, with_crash=False):
    """Yields the URL of its superuser. Given another server's, it is a hot standby of that one.

    `with_crash` adds a function that ends the server with no checkpoint, and starts it again after so many seconds.
    """
    programs = Path(initdb or next(filter(None, map(shutil.which, INITDB)))).resolve().parent
    # Postgres refuses to run as root.
    user = "nobody" if hasattr(os, "geteuid") and os.geteuid() == 0 else None
    with tempfile.TemporaryDirectory() as folder:
        data, port = Path(folder, "data"), free_port()
        Path(folder, "password").write_text(PASSWORD)
        if user:
            shutil.chown(folder, user)

        def run(program, *arguments):
            subprocess.run(
                [programs / program, "-D", data, *arguments], user=user, cwd=folder, check=True, capture_output=True
            )

        if standby_of:
            run("pg_basebackup", "-d", standby_of, "--write-recovery-conf", "--checkpoint=fast", "--no-sync")
        else:
            login = ("-U", "postgres", "-A", "md5", "--pwfile", "password")
            run("initdb", *login, "-E", "UTF8", "--no-locale", "--no-sync")
        # Defaults that no result may depend on.
        awkward = "-c TimeZone=Asia/Kolkata -c DateStyle=German -c extra_float_digits=0"
        # A background ANALYZE is a commit, which would change a proof at a moment that no test chose.
        awkward += " -c autovacuum=off"
        start = ("pg_ctl", "start", "-w", "-l", "log", "-o", f"-h 127.0.0.1 -p {port} -k {folder} -F {awkward}")

        def crash(seconds):
            run("pg_ctl", "stop", "-m", "immediate")
            time.sleep(seconds)
            run(*start)

        run(*start)
        url = f"postgresql://postgres:{PASSWORD}@127.0.0.1:{port}/postgres"
        try:
            yield (url, crash) if with_crash else url
        finally:
            run("pg_ctl", "stop", "-m", "immediate")


@contextmanager
def pgbouncer(program, url):
    """Yields a URL through a pooler in transaction mode, whose clients all share one session of the server."""
    server, port = urlsplit(url), free_port()
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o755)
        Path(folder, "users").write_text(f'"postgres" "{PASSWORD}"')
        Path(folder, "pooler.ini").write_text(
            f"[databases]\npostgres = host=127.0.0.1 port={server.port}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
            "pool_mode = transaction\ndefault_pool_size = 1\nauth_type = md5\nauth_file = users\n"
        )
        user = "nobody" if os.geteuid() == 0 else None
        with subprocess.Popen([program, "pooler.ini"], cwd=folder, user=user, stderr=subprocess.PIPE) as process:
            try:
                assert any(b"process up" in line for line in process.stderr)
                yield url.replace(f":{server.port}/", f":{port}/")
            finally:
                process.kill()
