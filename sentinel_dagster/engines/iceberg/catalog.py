"""Loads a connection's catalog, and gives its errors as Sentinel's."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pyiceberg import exceptions
from pyiceberg.catalog import Catalog, load_catalog

from sentinel_dagster.engines.iceberg.config import IcebergConnection
from sentinel_dagster.errors import SentinelError


def load(connection: IcebergConnection, root: Path) -> Catalog:
    options = dict(connection.model_extra or {})
    if connection.catalog_type:
        options["type"] = connection.catalog_type
    if found := connection.sqlite_catalog(root):
        path, options["uri"] = found
        if not path.is_file():
            raise SentinelError(f"The Iceberg catalog {path} does not exist. Check the connection's uri.")
    # A REST catalog's warehouse is a name, not a place.
    is_path = "://" not in options.get("warehouse", "://") and not str(options.get("uri")).startswith("http")
    if is_path and options.get("type", "sql") == "sql":
        options["warehouse"] = f"file://{root / Path(options['warehouse'].removeprefix('file:')).expanduser()}"
    options.setdefault("init_catalog_tables", "false")
    return load_catalog(connection.catalog, **options)


@contextmanager
def translated(subject: object) -> Iterator[None]:
    """Catalogs and file systems raise errors of many libraries."""
    try:
        yield
    except SentinelError:
        raise
    except (exceptions.UnauthorizedError, exceptions.ForbiddenError, exceptions.OAuthError) as error:
        message = f"The catalog refused the login for {subject} ({error}). Check the connection's credentials."
        raise SentinelError(message) from None
    except Exception as error:
        reason = str(error).partition("\n")[0] or type(error).__name__
        raise SentinelError(
            f"{subject} can't be read: {reason.rstrip('.')}. Check the connection's options and the table's files.",
            transient=isinstance(error, OSError) and not isinstance(error, FileNotFoundError | PermissionError),
        ) from None
