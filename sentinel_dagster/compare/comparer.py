"""One comparison, step by step."""

import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace

from sentinel_dagster.compare.cache import Blobs
from sentinel_dagster.compare.changes import note_agreement, since_agreement
from sentinel_dagster.compare.differences import Differences, RowSink
from sentinel_dagster.compare.fingerprint import version_of
from sentinel_dagster.compare.hashing import choose_hashing
from sentinel_dagster.compare.idle_options import idle_options
from sentinel_dagster.compare.lag import LagFinder
from sentinel_dagster.compare.loaded import as_loaded, with_times
from sentinel_dagster.compare.memory import Memory
from sentinel_dagster.compare.movement import Judge
from sentinel_dagster.compare.plan import make_plan
from sentinel_dagster.compare.policies import check_policies
from sentinel_dagster.compare.repeats import cost_of_counting, repeated_keys
from sentinel_dagster.compare.result import Comparison, Movement, Stats, Versions
from sentinel_dagster.compare.rows import MovedError, RowFinder
from sentinel_dagster.compare.selection import Selection
from sentinel_dagster.compare.side import Meter, Role, Side
from sentinel_dagster.compare.suggestions import for_schema
from sentinel_dagster.compare.sums import SHAPES, WIDE
from sentinel_dagster.compare.versions import VersionReader
from sentinel_dagster.config import CopySettings, Settings
from sentinel_dagster.engines import Table
from sentinel_dagster.engines.abilities import Cluster, DataFiles, Distributed, Past, TimeTravel, WriteHistory
from sentinel_dagster.engines.cost import Cost, metered
from sentinel_dagster.errors import SentinelError
from sentinel_dagster.masking import Masker, Misspelt
from sentinel_dagster.model import Clock, Progress, Unknown, Verdict, now, quietly

_ATTEMPTS = 3
_LARGE = 5_000_000
"""From so many rows on, the many sums of `WIDE` are still under one in a hundred."""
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
        self, settings: Settings, clock: Clock = now, reader: VersionReader | None = None, blobs: Blobs | None = None
    ) -> None:
        """`blobs` keeps what each scan leaves for the next. Without it, only a copy with `max_lag` leaves any."""
        self._settings, self._clock, self._blobs = settings, clock, blobs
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
            with metered() as costs, self.reader.translated():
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
        stats = Stats(meter.read, meter.fetched, round(time.perf_counter() - started, 4))
        return replace(result, stats=stats.costing(Cost.total(costs.values())))

    def versions(self, name: str) -> Versions:
        return self.reader.of(self._settings.copies[name])

    def _open(self, stack: ExitStack, options: CopySettings, seen: frozenset[str], meter: Meter) -> tuple[Side, Side]:
        # The copy first, so that it can't be ahead of the version of the source that it is compared with.
        theirs, ours = stack.enter_context(self.reader.connectors.open_together(options.target, options.source))
        clusters = _clusters(options, ours, theirs)
        source = Selection.of(ours, "where", options.where, options.query)
        options = as_loaded(options, source.fields, theirs)
        copy = Selection.of(theirs, "copy_where", options.copy_where)
        partitions = (table.partition_column() for table in (ours, theirs) if isinstance(table, DataFiles))
        plan = make_plan(
            options,
            source.fields,
            with_times(options, source.fields, theirs),
            seen_in_both=seen,
            earlier_name=ours.earlier_name if isinstance(ours, WriteHistory) else lambda _: None,
            partitioned_by=next(filter(None, partitions), None),
            keys_by_length=ours.dialect.json_keys_by_length or theirs.dialect.json_keys_by_length,
            json_digits=min(ours.dialect.json_digits, theirs.dialect.json_digits),
            float_bits=ours.dialect.has_float_bits and theirs.dialect.has_float_bits,
        )
        # Finer sums tell more keys apart from one scan to the next, and are too large to keep for each file.
        is_sampled = bool(options.max_lag) and source.parts is None
        shape = SHAPES[1] if is_sampled and copy.parts is None else SHAPES[0]
        if source.parts is None and copy.parts is None and max(ours.estimated_rows, theirs.estimated_rows) >= _LARGE:
            shape = WIDE
        hashing = choose_hashing(ours, theirs, has_key=bool(plan.key), on_a_cluster=any(clusters))
        limits = [self._settings.connections[table.connection].most_rows_fetched for table in options.ends]
        shared = (plan, hashing, self.reader.cache, meter)
        source_side = Side("source", source, *shared, clusters[0], shape, is_sampled, limits[0])
        return source_side, Side("copy", copy, *shared, clusters[1], shape, most_fetched=limits[1])

    def _compare(
        self, name: str, options: CopySettings, finder: RowFinder, seen_in_both: frozenset[str], meter: Meter
    ) -> Comparison:
        is_remembered = self._blobs or options.max_lag
        memory = Memory(self._settings, name, self._blobs, self.reader.secret) if is_remembered else None
        with ExitStack() as stack:
            finder.progress("opening both tables")
            source, copy = self._open(stack, options, seen_in_both, meter)
            plan, lag = source.plan, LagFinder(source, copy, options.max_lag, self._clock())
            columns = {field.name for side in (source, copy) for field in side.table.fields}
            misspelt = Misspelt.among(columns, options.protected, self._settings.protected)
            finder = replace(finder, masker=misspelt.covered_by(finder.masker))
            if fetching := _fetched_columns(source, copy):
                memory = None  # It would judge by the same hashes.
            versions = self._sum(source, copy, finder.progress)
            # Once is enough: the other side has the same keys, but for those that are fetched.
            counted, other = sorted((copy, source), key=cost_of_counting)
            finder.progress("counting duplicate keys")
            changes = _changes_without_repeats(source, copy)
            repeats = repeated_keys(counted) if changes is None else 0

            judge = _judge(lag, memory, finder.masker) if memory else None
            found, past = _differences(lag, replace(finder, judge=judge, changes=changes), stack.close)
            duplicates = repeats + found.repeated_only_in[other.role]
            if not (duplicates or fetching) and (source.position or copy.position):
                note_agreement(source.at(past.table) if past and source.position else source, copy)
            movement, behind = lag.by_history(past) if past and found.count else (None, None)
            if judge:
                in_source = duplicates > found.repeated_only_in["copy"]
                baseline = judge.baseline(repeats_keys=in_source, since_by_history=behind.since if behind else None)
                if found.count and not movement:
                    movement, behind = lag.by_keys(baseline.summary)
        if memory:
            memory.keep(baseline)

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
            warnings=(*misspelt.warnings, *idle_options(options, plan), *fetching),
            method=str(source.hashing),
        )

    def _sum(self, source: Side, copy: Side, progress: Progress) -> Versions:
        for side in (source, copy):
            progress(f"summing the {side.role}")
            _ = side.sums
        versions = Versions.of(*(version_of(side.table, self.reader.cache, side) for side in (source, copy)))
        is_stable = source.selection.is_stable and copy.selection.is_stable
        return versions if is_stable else replace(versions, proofs=_READS_MORE)


def _fetched_columns(source: Side, copy: Side) -> list[str]:
    """A warning for each column that can only be compared by fetching every row."""
    warnings = []
    for side in (source, copy):
        for position in side.unverified:
            pair = side.plan.pairs[position]
            column = f'"{pair.name}" ({side.terms[position].type.name}) in {side.table.name}'
            about = f"The hashes of {column} fail Sentinel's self-test"
            if pair.is_key:
                raise SentinelError(f"{about}, so it can't be part of `key`. See `sentinel doctor`.")
            warnings.append(f"{about}. So every row is fetched, and lag can't be told from drift.")
    return warnings


def _changes_without_repeats(source: Side, copy: Side) -> dict[Role, str] | None:
    changes = since_agreement(source, copy)
    if changes is None or any(
        repeated_keys(side, changes[side.role]) for side in (source, copy) if side.role in changes
    ):
        return None
    return changes


def _judge(lag: LagFinder, memory: Memory, masker: Masker) -> Judge:
    watermark = lag.source.plan.watermark
    is_hidden = bool(watermark and any(map(masker.protects, watermark.names)))
    extra_since = memory.extra_since() if watermark and not memory.last else None
    return Judge(lag.source, lag.copy, lag.max_lag, lag.now, memory.last, is_hidden, lag.moved_since, extra_since)


def _differences(lag: LagFinder, finder: RowFinder, close: Callable[[], None]) -> tuple[Differences, Past | None]:
    """With the earlier version of the source that the copy equals. `close` lets go of both tables."""
    source, copy, past = lag.source, lag.copy, None
    is_hashed = not (source.unverified or copy.unverified)
    if not is_hashed or source.sums.digest != copy.sums.digest:
        if copy.table.has_moved() or (finder.may_retry and source.table.has_moved()):
            raise MovedError
        past = lag.find(lambda side: side.sums.digest == copy.sums.digest) if is_hashed else None
        for side in (source, copy):
            side.table.policies()  # while it is open
    is_loose = any(pair.is_loose(source.native) for pair in source.plan.pairs)
    needs_history = finder.judge and finder.judge.last and isinstance(source.table, TimeTravel)
    if not (is_loose or source.plan.watermark or needs_history):
        finder = replace(finder, on_fetched=close)
    found = finder.differences(source, copy, lag.appended_since(past) if past else None)
    check_policies(source, copy, found)
    if found.count and is_loose and is_hashed and not past:
        quiet = replace(finder, sink=None, may_retry=False, judge=None, changes=None)
        past = lag.find(lambda side: not quiet.differences(side, copy).count)
    return found, past


def _clusters(options: CopySettings, source: Table, copy: Table) -> list[Cluster | None]:
    if options.engine == "local":
        return [None, None]
    found = [table.cluster() if isinstance(table, Distributed) else None for table in (source, copy)]
    if not any(found) or (options.query and found[0]):
        raise SentinelError("`engine: spark` needs an Iceberg table, and can't run `query`. Remove one of them.")
    return found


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
