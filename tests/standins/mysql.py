"""A real MariaDB or MySQL server on loopback, for as long as the block runs."""

import os
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pymysql
from sqlalchemy import make_url
from tenacity import Retrying, stop_after_delay, wait_fixed

from tests.standins.postgres import PASSWORD, free_port

# Give these to the `program` fixture. SENTINEL_MYSQLD names another server, such as MySQL's own.
SERVER = (os.environ.get("SENTINEL_MYSQLD", "mariadbd"), "/usr/sbin/mariadbd")


def connect(url):
    given = make_url(url)
    login = {"user": given.username, "password": given.password, "database": given.database}
    setup = "SET time_zone = '+00:00', sql_mode = 'ALLOW_INVALID_DATES'"
    return pymysql.connect(host=given.host, port=given.port, autocommit=True, init_command=setup, **login)


@contextmanager
def mysql(program):
    """Yields the URL of its administrator, in the database `shop`."""
    with tempfile.TemporaryDirectory() as folder:
        port, setup = free_port(), Path(folder, "setup.sql")
        own = ["--no-defaults", f"--datadir={folder}/data", *(["--user=root"] if os.geteuid() == 0 else [])]
        if "mariadb" in Path(program).name:
            subprocess.run(["mariadb-install-db", *own, "--skip-test-db"], check=True, capture_output=True)
        else:
            own.append("--mysqlx=OFF")
            subprocess.run([program, *own, "--initialize-insecure"], check=True, capture_output=True)
        setup.write_text(
            f"CREATE DATABASE shop CHARACTER SET utf8mb4;\nCREATE USER admin@'127.0.0.1' IDENTIFIED BY '{PASSWORD}';\n"
            "GRANT ALL ON *.* TO admin@'127.0.0.1' WITH GRANT OPTION;\n"
        )
        own += [f"--port={port}", "--bind-address=127.0.0.1", f"--socket={folder}/socket", f"--init-file={setup}"]
        own += ["--skip-name-resolve", "--innodb-flush-log-at-trx-commit=0", "--skip-log-bin", "--secure-file-priv="]
        # Defaults that no result may depend on.
        own += ["--default-time-zone=+05:30", "--sql-mode=ANSI,TRADITIONAL,NO_BACKSLASH_ESCAPES"]
        url = f"mysql://admin:{PASSWORD}@127.0.0.1:{port}/shop"
        with subprocess.Popen([program, *own], stderr=subprocess.DEVNULL) as process:
            try:
                Retrying(stop=stop_after_delay(60), wait=wait_fixed(0.05), reraise=True)(connect, url).close()
                yield url
            finally:
                process.kill()
