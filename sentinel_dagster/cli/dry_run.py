"""A scan whose ledger is a throwaway copy and whose writes to the catalog are only noted."""

import copy
from collections.abc import Sequence
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

from sentinel_dagster.catalog import Catalog
from sentinel_dagster.compare import Comparison
from sentinel_dagster.errors import SentinelError
from sentinel_dagster.integrations.datahub.declared import with_declared
from sentinel_dagster.ledger import Ledger
from sentinel_dagster.ledger.repository import Repository
from sentinel_dagster.loop.cataloging import outbox, upkeep
from sentinel_dagster.model import Progress

if TYPE_CHECKING:
    from sentinel_dagster.loop.steps import Loop


def dry_run(real: "Loop", names: Sequence[str], progress: Progress) -> tuple[Catalog, list[Comparison]]:
    """It diagnoses nothing and notifies nobody."""
    with TemporaryDirectory() as folder:
        loop = copy.copy(real)
        loop.ledger = Ledger(real.settings.model_copy(update={"state": folder}), real.clock)
        loop.catalog = Catalog(real.settings, real.clock, dry_run=True)
        if real.ledger.exists:
            with real.ledger.read() as theirs, loop.ledger.write() as ours:
                for name, repository in vars(theirs).items():
                    for record in repository.all() if isinstance(repository, Repository) else ():
                        getattr(ours, name).put(record)
        upkeep.follow_catalog(loop)
        loop = with_declared(loop)
        comparisons = [loop.scan(name, progress).comparison for name in loop.settings.select(list(names))]
        if not names:
            upkeep.search(loop, progress)
        if error := outbox.write_back(loop, wait_for_backoff=False).error:
            raise SentinelError(error)
    return loop.catalog, comparisons
