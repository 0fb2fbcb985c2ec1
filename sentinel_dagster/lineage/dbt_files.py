"""What rendering needs of a dbt project and its manifest leaves out: variables, dispatch order and column lists."""

import json
from collections.abc import Collection, Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import yaml

Entry = Mapping[str, Any]


class ProjectFiles:
    def __init__(self, target: Path | None, overridden: Collection[str] = ()) -> None:
        """`target` is the manifest's folder. `overridden` names the variables that a command sets with `--vars`."""
        self.overridden = sorted(overridden)
        self.variables: Entry | None = None
        """The project's own. None where they can't be read."""
        self.package_variables: dict[str, Entry] = {}
        self.dispatch: dict[str, list[str]] = {}
        self._catalog = target / "catalog.json" if target else None
        for folder in (target, *target.absolute().parents)[:4] if target else ():
            if (project := _project(folder)) is not None:
                self.variables = section(project, "vars")
                packages = (folder / str(project.get("packages-install-path", "dbt_packages"))).glob("*")
                for package in filter(None, map(_project, sorted(packages))):
                    self.package_variables[str(package.get("name"))] = section(package, "vars")
                self.dispatch = {
                    rule["macro_namespace"]: rule["search_order"] for rule in project.get("dispatch") or ()
                }
                break

    def state(self) -> object:
        """Changes whenever a rendering may."""
        catalog = self._catalog.stat() if self._catalog and self._catalog.is_file() else None
        stamp = catalog and (catalog.st_mtime_ns, catalog.st_size)
        return self.variables, self.package_variables, self.overridden, self.dispatch, stamp

    @cached_property
    def columns(self) -> dict[tuple[str, str], dict[str, str]]:
        """By schema and table in lower case, each column's type, as `dbt docs generate` found them in the warehouse."""
        found: dict[tuple[str, str], dict[str, str]] = {}
        with suppress(OSError, ValueError):
            catalog = json.loads(self._catalog.read_bytes()) if self._catalog else {}
            for table in (*section(catalog, "nodes").values(), *section(catalog, "sources").values()):
                name = table["metadata"]["schema"].lower(), table["metadata"]["name"].lower()
                ordered = sorted(table["columns"].values(), key=lambda column: column["index"])
                columns = {column["name"]: column["type"] for column in ordered}
                # Two databases may each have a table of this name.
                found[name] = columns if found.get(name, columns) == columns else {}
        return found


def section(entry: Entry, name: str) -> Entry:
    found = entry.get(name)
    return found if isinstance(found, Mapping) else {}


def _project(folder: Path) -> Entry | None:
    with suppress(OSError, yaml.YAMLError):
        document = yaml.load((folder / "dbt_project.yml").read_bytes(), getattr(yaml, "CSafeLoader", yaml.SafeLoader))
        return document if isinstance(document, Mapping) else None
    return None
