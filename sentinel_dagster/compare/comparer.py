"""One comparison, step by step."""

import time
from contextlib import ExitStack
from dataclasses import replace

from sentinel_dagster.compare.cache import Blobs, Folder, Sealed
from sentinel_dagster.compare.differences import Differences, RowSink
from sentinel_dagster.compare.fingerprint import version_of
from sentinel_dagster.compare.lag import LagFinder, note_extras
from sentinel_dagster.compare.plan import Pair, make_plan
from sentinel_dagster.compare.policies import check_policies
from sentinel_dagster.compare.repeats import repeated_keys
from sentinel_dagster.compare.result import Behind, Comparison, Stats, Versions
from sentinel_dagster.compare.rows import MovedError, RowFinder
from sentinel_dagster.compare.side import Meter, Selection, Side
from sentinel_dagster.compare.suggestions import for_schema
from sentinel_dagster.compare.versions import VersionReader
from sentinel_dagster.config import CopySettings, Settings
from sentinel_dagster.engines import Family, Kind, Table
from sentinel_dagster.engines.abilities import Cluster, DataFiles, Distributed, WriteHistory
from sentinel_dagster.engines.workspace.dialect import WORKSPACE
from sentinel_dagster.errors import SentinelError
from sentinel_dagster.masking import Masker
from sentinel_dagster.model import Clock, Progress, Unknown, Verdict, now, quietly

_ATTEMPTS = 3
_KEEPS_CHANGING = (
    f"The copy can't be read at a fixed version, and changed during each of {_ATTEMPTS} scans. Scan between its loads."
)
_READS_MORE = Unknown("The copy's `where`, `copy_where` or `query` may read more than its table.")


class Comparer:
    """Long-lived, and threads may share it. It opens nothing until it is asked, and holds no table between calls."""

    def __init__(
        self, settings: Settings, clock: Clock = now, reader: VersionReader | None = None, extras: Blobs | None = None
    ) -> None:
        self._extras = extras or Folder(settings.folder / "extras")
        self._settings, self._clock = settings, clock
        self.reader = reader or VersionReader(settings)

    def compare(
        self,
        name: str,
        masker: Masker,
        *,
        seen_in_both: frozenset[str] = frozenset(),
        progress: Progress = quietly,
        sink: RowSink | None = None,
    ) -> Comparison:
        """A copy that can't be compared gets the verdict `error`. `sink` is given every differing row, masked."""
        options = self._settings.select([name])[name]
        started, meter = time.perf_counter(), Meter()
        try:
            with self.reader.translated():
                for attempts_left in reversed(range(_ATTEMPTS)):
                    unit = "hour" if options.partition_by else "day"
                    finder = RowFinder(masker, lambda step: progress(f"{name}: {step}"), unit, attempts_left > 0, sink)
                    try:
                        result = self._compare(name, options, finder, seen_in_both, meter)
                        break
                    except MovedError:
                        if not attempts_left:
                            raise SentinelError(_KEEPS_CHANGING, transient=True) from None
        except SentinelError as error:
            result = Comparison(name, Verdict.ERROR, error=str(error))
        return replace(result, stats=Stats(meter.read, meter.fetched, round(time.perf_counter() - started, 4)))

    def versions(self, name: str) -> Versions:
        return self.reader.of(self._settings.copies[name])

    def _open(self, stack: ExitStack, options: CopySettings, seen: frozenset[str], meter: Meter) -> tuple[Side, Side]:
        # The copy first, so that it can't be ahead of the version of the source that it is compared with.
        theirs, ours = (stack.enter_context(self.reader.connectors.open(n)) for n in (options.target, options.source))
        clusters = _clusters(options, ours, theirs)
        source = Selection.of(ours, "where", options.where, options.query)
        copy = Selection.of(theirs, "copy_where", options.copy_where)
        partitions = (table.partition_column() for table in (ours, theirs) if isinstance(table, DataFiles))
        plan = make_plan(
            options,
            source.fields,
            copy.fields,
            seen_in_both=seen,
            earlier_name=ours.earlier_name if isinstance(ours, WriteHistory) else lambda _: None,
            partitioned_by=next(filter(None, partitions), None),
            keys_by_length=ours.dialect.json_keys_by_length or theirs.dialect.json_keys_by_length,
        )
        native = ours.dialect is WORKSPACE and theirs.dialect is WORKSPACE
        return (
            Side("source", source, plan, native, self.reader.cache, meter, clusters[0]),
            Side("copy", copy, plan, native, self.reader.cache, meter, clusters[1]),
        )

    def _compare(
        self, name: str, options: CopySettings, finder: RowFinder, seen_in_both: frozenset[str], meter: Meter
    ) -> Comparison:
        with ExitStack() as stack:
            finder.progress("opening both tables")
            source, copy = self._open(stack, options, seen_in_both, meter)
            plan, lag = source.plan, LagFinder(source, copy, options.max_lag, self._clock())
            for side in (source, copy):
                finder.progress(f"summing the {side.role}")
                _ = side.sums
            versions = Versions.of(*(version_of(side.table, self.reader.cache, side) for side in (source, copy)))
            if not (source.selection.is_stable and copy.selection.is_stable):
                versions = replace(versions, proofs=_READS_MORE)
            # Once is enough: the other side has the same keys, but for those that are fetched.
            counted, other = sorted((copy, source), key=lambda s: (isinstance(s.table, DataFiles), not s.is_local))
            finder.progress("counting duplicate keys")
            repeats = repeated_keys(counted)

            past = None
            if source.sums.digest != copy.sums.digest:
                if copy.table.has_moved() or (finder.may_retry and source.table.has_moved()):
                    raise MovedError
                past = lag.find(lambda side: side.sums.digest == copy.sums.digest)
            is_loose = any(_is_loose(pair, source.native) for pair in plan.pairs)
            for side in (source, copy):
                side.table.policies()  # while it is open
            if not (is_loose or plan.watermark):
                finder = replace(finder, on_fetched=stack.close)
            found = finder.differences(source, copy, lag.appended_since(past) if past else None)
            check_policies(source, copy, found)
            if found.count and is_loose and not past:
                quiet = replace(finder, sink=None, may_retry=False)
                past = lag.find(lambda side: not quiet.differences(side, copy).count)

            behind = lag.behind(past) if past and found.count else None
            if plan.watermark:
                store = Sealed(self._extras, self.reader.secret)
                identity = (self._settings.environment, name, str(options.source), str(options.target))
                extra_since = note_extras(store, identity, found.extra_ids, lag.now)
                if found.count and not lag.is_in_time(behind):
                    marked = lag.by_watermark(found, extra_since)
                    behind = marked if lag.is_in_time(marked) else behind or marked

        verdict = Verdict.DRIFTED if found.count else Verdict.IN_SYNC
        if lag.is_in_time(behind):
            verdict = Verdict.LAGGING
        schema_drifted = any(change.kind != "added_in_source" for change in plan.schema)
        return Comparison(
            name,
            Verdict.DRIFTED if schema_drifted else verdict,
            found.missing,
            found.extra,
            found.changed,
            found.changed_columns,
            plan.schema,
            repeats + found.repeated_only_in[other.role],
            source_rows=source.sums.rows,
            copy_rows=copy.sums.rows,
            columns=plan.columns,
            samples=tuple(found.samples),
            behind=behind,
            versions=versions,
            suggestions=tuple(_suggestions(options, source, found, behind, schema_drifted)),
            partitions=tuple(found.by_partition) if options.partition_by and found.every_partition_named else None,
            partition_column=plan.partition.name if plan.partition else None,
            by_partition=found.by_partition,
            contents=(source.sums.digest, copy.sums.digest),
        )


def _clusters(options: CopySettings, source: Table, copy: Table) -> list[Cluster | None]:
    if options.engine == "local":
        return [None, None]
    found = [table.cluster() if isinstance(table, Distributed) else None for table in (source, copy)]
    if not any(found) or (options.query and found[0]):
        raise SentinelError("`engine: spark` needs an Iceberg table, and can't run `query`. Remove one of them.")
    return found


def _is_loose(pair: Pair, native: bool) -> bool:
    """Whether equal values may have unequal checksums."""
    is_unportable = pair.form.type.kind in (Kind.FLOAT, Kind.DOUBLE, Kind.INTERVAL) and not native
    return bool(pair.tolerance) or pair.form.type.family is Family.NESTED or is_unportable


def _suggestions(
    options: CopySettings, source: Side, found: Differences, behind: Behind | None, schema_drifted: bool
) -> list[str]:
    if schema_drifted:
        return [] if found.count else for_schema(source.plan)
    if behind and not options.max_lag:
        return ["The copy is only behind its source. If it may be, set `max_lag`, such as `max_lag: 1h`."]
    return [] if behind else found.suggestions
