"""What Sentinel reads from the catalog. Each listing comes with a receipt."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from sentinel_dagster.catalog.entities import ASPECTS, Entity, column_of, encode, parse_dataset
from sentinel_dagster.catalog.store import Attached, Direction, Store, entity_type
from sentinel_dagster.errors import SentinelError
from sentinel_dagster.masking import is_protecting


@dataclass(frozen=True)
class Receipt:
    asked: str
    count: int
    problem: str | None = None
    """Why there may be more."""

    def to_dict(self) -> dict[str, object]:
        return vars(self) | {"complete": self.problem is None}


@dataclass
class ReadResult:
    entities: dict[str, Entity] = field(default_factory=dict)
    receipts: list[Receipt] = field(default_factory=list)
    listed_by: dict[str, str] = field(default_factory=dict)
    """For each entity that lineage led to, where that walk began."""

    @property
    def problem(self) -> str | None:
        return next((receipt.problem for receipt in self.receipts if receipt.problem), None)


class Reader:
    def __init__(self, store: Store) -> None:
        self._store = store

    def entities(self, urns: Iterable[str]) -> dict[str, Entity]:
        """Those that exist and are not soft-deleted, in the order given."""
        urns, by_type, found = list(dict.fromkeys(urns)), defaultdict(list), {}
        for urn in urns:
            # DataHub holds no longer URN, and refuses a whole batch that has one.
            if entity_type(urn) in ASPECTS and len(urn.encode()) <= 512:
                by_type[entity_type(urn)].append(urn)
        for kind, alike in by_type.items():
            for urn, aspects in self._store.read(alike, ASPECTS[kind]).items():
                found[urn] = Entity(urn, {name: aspect.value for name, aspect in aspects.items()})
        return {u: found[u] for u in urns if u in found and found[u].aspects and not found[u]["status"].get("removed")}

    def find(self, candidates: Sequence[str], *, search: bool = True) -> dict[str, Entity]:
        """The candidates that exist, or else one that differs in letter case alone; and their siblings."""
        found = self.entities(candidates)
        if search and not found and candidates and (dataset := parse_dataset(candidates[0])):
            wanted = {urn.lower() for urn in candidates}
            alike = [urn for urn in self._store.search(name=dataset[1].rpartition(".")[2]) if urn.lower() in wanted]
            found = self.entities(alike)
        return found | self.entities(urn for entity in found.values() for urn in entity.siblings if urn not in found)

    def lineage(self, starts: Iterable[str], direction: Direction) -> ReadResult:
        """All that the starts lead to, and the starts themselves. A failure is a receipt, beside what did come."""
        read, walked, queue = ReadResult(), set[str](), list(starts)
        try:
            read.entities = self.entities(queue)
            queue = [*read.entities, *(urn for entity in read.entities.values() for urn in entity.siblings)]
            for start in queue:
                # A walk covers all that is beyond each entity it meets, but never that entity's siblings.
                if start not in walked:
                    urns, receipt, is_down = _drain(f"{direction} of {start}", self._store.lineage(start, direction))
                    read.receipts.append(receipt)
                    walked.update([start] if receipt.problem and is_down else [start, *urns])
                    read.listed_by = dict.fromkeys(urns, start) | read.listed_by
                    new = self.entities(urn for urn in (start, *urns) if urn not in read.entities)
                    read.entities |= new
                    queue += [urn for entity in new.values() for urn in entity.siblings]
                    if is_down:
                        break
        except SentinelError as error:
            read.receipts.append(Receipt(f"the aspects of what is {direction}", len(read.entities), str(error)))
        return read

    def tagged(self, tag: str) -> ReadResult:
        return self._listing(f"datasets tagged {tag}", self._store.search(tag=tag_urn(tag)))

    def attached(self, urn: str, what: Attached) -> ReadResult:
        return self._listing(f"{what} of {urn}", self._store.attached(urn, what))

    def _listing(self, asked: str, listing: Iterator[str]) -> ReadResult:
        urns, receipt, _ = _drain(asked, listing)
        try:
            return ReadResult(self.entities(urns), [receipt])
        except SentinelError as error:
            return ReadResult({}, [Receipt(asked, 0, str(error))])

    def protected_columns(self, entities: Collection[Entity]) -> set[str]:
        """Those marked PII, Confidential or Restricted. A mark on a table alone doesn't say which, so it means all."""
        marked = [(column, marks) for entity in entities for column, marks in entity.column_marks.items()]
        # A column is an entity too, and a mark on that is not in its dataset's schema.
        paths = {e.field_urn(f["fieldPath"]): f["fieldPath"] for e in entities for f in e.fields}
        marked += [(column_of(paths[urn]), own.marks) for urn, own in self.entities(paths).items()]
        on_tables = [mark for entity in entities for mark in entity.marks]
        protecting = self._protecting({*on_tables, *(mark for _, marks in marked for mark in marks)})
        columns = {column for column, marks in marked if protecting.intersection(marks)}
        if columns or protecting.isdisjoint(on_tables):
            return columns
        if columns := {column for entity in entities for column in entity.columns}:
            return columns
        raise SentinelError(f"{self._store.name} marks the table as protected, and doesn't list its columns.")

    def _protecting(self, marks: Collection[str], seen: frozenset[str] = frozenset()) -> set[str]:
        """One made in DataHub's UI has a random URN. It says what it is in its name, or through a term above it."""
        entities, above = self.entities(marks), {}
        for urn, entity in entities.items():
            parents = [info.get("parentNode") for info in entity.aspects.values()]
            above[urn] = {*filter(None, parents), *entity["glossaryRelatedTerms"].get("isRelatedTerms", ())}
        further = set[str]().union(*above.values()) - seen - set(marks)
        found = {urn for urn in marks if is_protecting(urn) or (urn in entities and is_protecting(entities[urn].title))}
        found |= self._protecting(further, seen | set(marks)) if further else set()
        while more := {urn for urn, parents in above.items() if parents & found} - found:
            found |= more
        return found


def tag_urn(name: str) -> str:
    return name if name.startswith("urn:li:tag:") else f"urn:li:tag:{encode(name)}"


def _drain(asked: str, listing: Iterator[str]) -> tuple[list[str], Receipt, bool]:
    """What a listing gave, and whether it ended because the catalog is down."""
    urns: list[str] = []
    try:
        urns.extend(listing)
    except SentinelError as error:
        return urns, Receipt(asked, len(urns), str(error)), error.transient
    return urns, Receipt(asked, len(urns)), False
