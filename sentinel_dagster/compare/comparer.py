"""One comparison, step by step."""

import time
from contextlib import ExitStack
from dataclasses import replace

from sentinel_dagster.compare.baseline import Baseline, extra_since
from sentinel_dagster.compare.cache import Blobs, Folder, Sealed
from sentinel_dagster.compare.differences import Differences, RowSink
from sentinel_dagster.compare.fingerprint import version_of
from sentinel_dagster.compare.lag import LagFinder
from sentinel_dagster.compare.movement import Judge
from sentinel_dagster.compare.plan import Pair, make_plan
from sentinel_dagster.compare.policies import check_policies
from sentinel_dagster.compare.repeats import repeated_keys
from sentinel_dagster.compare.result import Comparison, Movement, Stats, Versions
from sentinel_dagster.compare.rows import MovedError, RowFinder
from sentinel_dagster.compare.side import Meter, Selection, Side
from sentinel_dagster.compare.suggestions import for_schema
from sentinel_dagster.compare.sums import SHAPES
from sentinel_dagster.compare.versions import VersionReader
from sentinel_dagster.config import CopySettings, Settings
from sentinel_dagster.engines import Family, Kind, Table
from sentinel_dagster.engines.abilities import Cluster, DataFiles, Distributed, TimeTravel, WriteHistory
from sentinel_dagster.engines.workspace.dialect import WORKSPACE
from sentinel_dagster.errors import SentinelError
from sentinel_dagster.masking import Masker
from sentinel_dagster.model import Clock, Progress, Unknown, Verdict, now, quietly
from sentinel_dagster.signing import digest

_ATTEMPTS = 3
_KEEPS_CHANGING = (
    f"The copy can't be read at a fixed version, and changed during each of {_ATTEMPTS} scans. Scan between its loads."
)
_WHAT_WOULD_TELL = (
    "If this is lag, a scan can tell once it has seen those rows agree, so refresh the copy. "
    "A `watermark` tells new and changed rows from the first scan."
)
_READS_MORE = Unknown("The copy's `where`, `copy_where` or `query` may read more than its table.")


class Comparer:
    """Long-lived, and threads may share it. It opens nothing until it is asked, and holds no table between calls."""

    def __init__(
        self, settings: Settings, clock: Clock = now, reader: VersionReader | None = None, extras: Blobs | None = None
    ) -> None:
        """`extras` keeps what each scan leaves for the next. Without it, only a copy with `max_lag` leaves any."""
        self._given, self._folder = extras, Folder(settings.folder / "extras")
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
        # Finer sums tell more keys apart from one scan to the next, and are too large to keep for each file.
        is_fine = bool(options.max_lag) and source.parts is None and copy.parts is None
        shared = (plan, native, self.reader.cache, meter)
        shape, is_sampled = SHAPES[1 if is_fine else 0], bool(options.max_lag) and source.parts is None
        return Side("source", source, *shared, clusters[0], shape, is_sampled), Side(
            "copy", copy, *shared, clusters[1], shape
        )

    def _compare(
        self, name: str, options: CopySettings, finder: RowFinder, seen_in_both: frozenset[str], meter: Meter
    ) -> Comparison:
        store = Sealed(self._given or self._folder, self.reader.secret)
        identity = (self._settings.environment, name, str(options.source), str(options.target))
        stored_as, is_remembered = f"{store.name(identity)[:16]}-{digest(name)[:16]}", self._given or options.max_lag
        # Before the tables are opened, so that it is older than what they show.
        last = Baseline.read(store, stored_as) if is_remembered else None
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
            judge = None
            if is_remembered:
                is_hidden = bool(plan.watermark and any(map(finder.masker.protects, plan.watermark.names)))
                judge = Judge(source, copy, options.max_lag, lag.now, last, is_hidden, lag.moved_since)
                if plan.watermark and not last:
                    folder = Sealed(self._folder, self.reader.secret)
                    judge.extra_since = extra_since(store, identity) or extra_since(folder, identity)
            if not (is_loose or plan.watermark or (last and isinstance(source.table, TimeTravel))):
                finder = replace(finder, on_fetched=stack.close)
            found = replace(finder, judge=judge).differences(source, copy, lag.appended_since(past) if past else None)
            check_policies(source, copy, found)
            if found.count and is_loose and not past:
                quiet = replace(finder, sink=None, may_retry=False)
                past = lag.find(lambda side: not quiet.differences(side, copy).count)

            movement, behind = lag.by_history(past) if past and found.count else (None, None)
            duplicates = repeats + found.repeated_only_in[other.role]
            if judge:
                in_source = duplicates > found.repeated_only_in["copy"]
                baseline = judge.baseline(repeats_keys=in_source, since_by_history=behind.since if behind else None)
                if found.count and not movement:
                    movement, behind = lag.by_keys(baseline.summary)
        if judge and not (last and last.summary == baseline.summary):
            baseline.write(store, stored_as)

        verdict = Verdict.DRIFTED if found.count else Verdict.IN_SYNC
        if behind and options.max_lag and lag.now < behind.deadline:
            verdict = Verdict.LAGGING
        is_mixed = not behind and 0 < found.unexplained.count < found.count
        schema_drifted = any(change.kind != "added_in_source" for change in plan.schema)
        return Comparison(
            name,
            Verdict.DRIFTED if schema_drifted else verdict,
            found.missing,
            found.extra,
            found.changed,
            found.changed_columns,
            plan.schema,
            duplicates,
            source_rows=source.sums.rows,
            copy_rows=copy.sums.rows,
            columns=plan.columns,
            samples=tuple(found.samples),
            behind=behind,
            versions=versions,
            suggestions=tuple(_suggestions(options, source, found, movement, schema_drifted)),
            partitions=tuple(found.by_partition) if options.partition_by and found.every_partition_named else None,
            partition_column=plan.partition.name if plan.partition else None,
            by_partition=found.by_partition,
            contents=(source.sums.digest, copy.sums.digest),
            movement=movement,
            unexplained=found.unexplained if is_mixed else None,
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
    options: CopySettings, source: Side, found: Differences, movement: Movement | None, schema_drifted: bool
) -> list[str]:
    if schema_drifted:
        return [] if found.count else for_schema(source.plan)
    if movement and movement.side == "source" and not options.max_lag:
        return ["The copy is only behind its source. If it may be, set `max_lag`, such as `max_lag: 1h`."]
    if movement and movement.evidence == "none" and options.max_lag and not found.suggestions:
        return [_WHAT_WOULD_TELL]
    return [] if movement and movement.side == "source" else found.suggestions
