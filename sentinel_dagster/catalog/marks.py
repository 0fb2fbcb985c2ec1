"""Changes to aspects that people and ingestions write too. Each adds or removes Sentinel's own entry alone."""

from collections.abc import Collection, Mapping, Sequence

from sentinel_dagster.catalog.entities import plain_path
from sentinel_dagster.catalog.store import Json

PROPERTY = "urn:li:structuredProperty:sentinel."


def is_ours(entry: Json, signature: Json) -> bool:
    return bool((entry.get("attribution") or {}).get("source") == signature["source"])


def with_tag(aspect: Json, tag: str, note: str | None, signature: Json) -> Json:
    """With no note, the tag comes off. Where someone else has put the same tag on, it is theirs."""
    tags = aspect.get("tags", [])
    others = [each for each in tags if each["tag"] != tag or not is_ours(each, signature)]
    if note and all(each["tag"] != tag for each in others):
        if any(each["tag"] == tag and each.get("context") == note for each in tags):
            return aspect
        others.append({"tag": tag, "context": note, "attribution": signature})
    return aspect if others == tags else aspect | {"tags": others}


def with_column_tags(aspect: Json, paths: Collection[str], tag: str, note: str | None, signature: Json) -> Json:
    before = aspect.get("editableSchemaFieldInfo", [])
    # A second entry for a column, in the other form of its path, would hide the first one's description.
    wanted = {plain_path(path).lower(): path for path in paths} if note else {}
    present = {plain_path(entry["fieldPath"]).lower() for entry in before}
    after = []
    for entry in (*before, *({"fieldPath": path} for plain, path in wanted.items() if plain not in present)):
        tags = entry.get("globalTags", {})
        changed = with_tag(tags, tag, note if plain_path(entry["fieldPath"]).lower() in wanted else None, signature)
        if changed == tags:
            after.append(entry)
        elif changed["tags"]:
            after.append(entry | {"globalTags": changed})
        elif entry.keys() - {"fieldPath", "globalTags"}:
            after.append({name: value for name, value in entry.items() if name != "globalTags"})
    return aspect if after == before else aspect | {"editableSchemaFieldInfo": after}


def with_term(aspect: Json, term: str, is_on: bool, signature: Json) -> Json:
    """Where someone else has put the same term on, it is theirs."""
    terms = aspect.get("terms", [])
    if is_on and all(each["urn"] != term for each in terms):
        stamp = {name: signature[name] for name in ("time", "actor")}
        return {"auditStamp": stamp} | aspect | {"terms": [*terms, {"urn": term, "attribution": signature}]}
    others = [each for each in terms if is_on or each["urn"] != term or not is_ours(each, signature)]
    return aspect if others == terms else aspect | {"terms": others}


def with_column_term(aspect: Json, path: str, term: str, is_on: bool, signature: Json) -> Json:
    entries = list(aspect.get("editableSchemaFieldInfo", []))
    paths = [plain_path(entry["fieldPath"]).lower() for entry in entries]
    place = [*paths, plain_path(path).lower()].index(plain_path(path).lower())
    entry = entries[place] if place < len(entries) else {"fieldPath": path}
    if (changed := with_term(entry.get("glossaryTerms", {}), term, is_on, signature)) == entry.get("glossaryTerms", {}):
        return aspect
    entries[place : place + 1] = [entry | {"glossaryTerms": changed}]
    return aspect | {"editableSchemaFieldInfo": entries}


def with_properties(aspect: Json, values: Mapping[str, Sequence[str]]) -> Json:
    before = aspect.get("properties", [])
    wanted = {PROPERTY + name: [{"string": value} for value in each] for name, each in values.items() if each}
    if wanted == {each["propertyUrn"]: each["values"] for each in before if each["propertyUrn"].startswith(PROPERTY)}:
        return aspect
    others = [each for each in before if not each["propertyUrn"].startswith(PROPERTY)]
    return aspect | {"properties": others + [{"propertyUrn": urn, "values": each} for urn, each in wanted.items()]}
