"""Item and user tables: which column is the id, which the title, and what type each other one has."""

from collections.abc import Mapping
from typing import get_args

import polars as pl

from nearkin.data import Catalogue, Feature, FeatureType, as_ids
from nearkin.data.columns import DateOrder, blank, parse, stored_type
from nearkin.errors import InputError
from nearkin.readers import names
from nearkin.readers.guessing import guess, is_prose
from nearkin.readers.ids import holds_ids, text_ids, whole_ids
from nearkin.readers.tables import LINE, Table
from nearkin.wording import counted

_TYPES: dict[str, FeatureType] = {type: type for type in get_args(FeatureType) if type != "cross"}
_CHOICES = (*_TYPES, "id", "title", "skip")


def type_catalogue(
    table: Table,
    noun: str,
    types: Mapping[str, str],
    date_order: DateOrder | None,
    known: pl.Series | None,
    like: Catalogue | None,
) -> tuple[Catalogue, list[str]]:
    """A catalogue, and notes on it. `known` ids help to find the id column, and `like` fixes the types."""
    chosen, renamed = _choices(table, types, like)
    rows, notes = table.whole(), [*table.notes]
    if rows.is_empty():
        raise InputError(f"{table.name} has no rows; export it again")
    id = _id_of(table, rows, noun, chosen, known)
    rows, ids = _identified(table, rows, id, known, notes)
    others = [name for name in table.columns if name != id]
    title = _title_of(others, noun, chosen)
    if table.header.names is None and not chosen:  # The second column is the title if it reads like one.
        title = next((n for n in others[:1] if rows[n].n_unique() > 0.9 * len(ids) and is_prose(rows[n])), None)

    columns, features, told = {"id": ids}, [], [f"id = {id!r}"]
    for name in others:
        given = "text" if name == title else chosen.get(name)
        if (typed := _typed(table, rows, name, given, ids, date_order, notes)) is None:
            told.append(f"{name!r} is skipped")
            continue
        new = "title" if name == title else renamed.get(name, name)
        new += f" {len(columns) + 1}" if name != title and new in (*columns, "title") else ""
        type, columns[new] = typed
        is_constant = not given and columns[new].n_unique() == 1
        told.append(f"{name!r} is {'the title' if name == title else 'constant' if is_constant else type}")
        if not is_constant and (name, noun) != (title, "user"):
            features.append(Feature(new, type))

    frame = pl.DataFrame(columns).select("id", pl.col("^title$"), pl.exclude("id", "title"))
    notes.append(f"{table.name}: {counted(ids.n_unique(), noun)}; {', '.join(told)}")
    if repeats := len(ids) - ids.n_unique():
        notes.append(f"{table.name}: merged {counted(repeats, 'row')} into others with the same id")
        frame = _merged(frame)
    if like is not None:
        return Catalogue(like.conform(frame), like.features, noun), notes
    return Catalogue(frame, tuple(features), noun), notes


def _identified(
    table: Table, rows: pl.DataFrame, id: str, known: pl.Series | None, notes: list[str]
) -> tuple[pl.DataFrame, pl.Series]:
    """The rows that have an id, and their ids. A last row of totals has none."""
    with table.locating(rows):
        ids = text_ids(rows[id])
    keep = ids != ""
    keep[-1] = keep[-1] and not (ids[-1].lower() == "total" and (known is None or ids[-1] not in known))
    if not keep.all():
        notes.append(f"{table.name}: left out {counted((~keep).sum(), 'row')} with no id")
    return rows.filter(keep), ids.filter(keep)


def _typed(
    table: Table,
    rows: pl.DataFrame,
    name: str,
    given: str | None,
    ids: pl.Series,
    date_order: DateOrder | None,
    notes: list[str],
) -> tuple[FeatureType, pl.Series] | None:
    """A column in the type `given` or guessed, or None to skip it. Only a guessed type forgives a stray value."""
    if (type := _TYPES.get(given) if given else guess(rows[name], table.decimal)) is None:
        return None
    with table.locating(rows):
        column = parse(rows[name], type, decimal=table.decimal, date_order=date_order, strict=bool(given))
    if not given and type in ("number", "date") and (lost := column.is_null() & ~blank(rows[name])).any():
        at = lost.arg_true()[0]
        notes.append(
            f"{table.name}, {table.unit} {rows[LINE][at]}, column {name!r}: {rows[name][at]!r:.40} "
            f"is not a {type}; left {counted(lost.sum(), 'such value')} blank"
        )
    if not given and type == "category" and _has_several(ids, column):
        return "tags", column.reshape((-1, 1)).arr.to_list().list.drop_nulls()
    return type, column


def _choices(table: Table, types: Mapping[str, str], like: Catalogue | None) -> tuple[dict[str, str], dict[str, str]]:
    """The types that are settled already, and the name that `like` has for each column."""
    for name, type in types.items():
        if type not in _CHOICES:
            raise InputError(f"--type {name}={type}: choose from {', '.join(_CHOICES)}")
    own = {names.key(name): name for name in table.columns}
    chosen = {own[names.key(name)]: type for name, type in types.items() if names.key(name) in own}
    if like is None:
        return chosen, {}
    renamed = {own[names.key(name)]: name for name in like.attributes if names.key(name) in own}
    fixed = {feature.name: feature.type for feature in like.features}
    return chosen | {old: fixed.get(new) or stored_type(like.table[new]) for old, new in renamed.items()}, renamed


def _id_of(table: Table, rows: pl.DataFrame, noun: str, chosen: Mapping[str, str], known: pl.Series | None) -> str:
    """The column that holds most of the known ids. Names break a tie, and decide if no id is known."""
    words = names.words_for(noun)
    named = [name for name in table.columns if names.key(name) == "id"] + names.matching(table.columns, words)
    named.sort(key=lambda name: (names.stem(name, words) or (0,))[0])
    ranked = [name for name, type in chosen.items() if type == "id"] or [
        name for name in (*named, *table.columns) if holds_ids(rows[name]) and name not in chosen
    ]
    if not ranked:
        raise InputError(f"{table.name} has no column left for the ids; name it with --type COLUMN=id")
    if known is None:
        return ranked[0]
    shared = {}
    for name in ranked:
        found = whole_ids(as_ids(rows[name]).unique().drop_nulls())
        # A count or a price can match numeric ids by chance.
        is_key = 2 * len(found) > rows.height and not (named and found.str.contains(r"^[\d.]*$").all())
        if is_key or name in (ranked[0], *named):
            shared[name] = found.is_in(known.implode()).sum()
    return max(shared, key=shared.__getitem__)


def _title_of(columns: list[str], noun: str, chosen: Mapping[str, str]) -> str | None:
    words = names.words_for(noun)
    free = [name for name in columns if chosen.get(name, "text") == "text"]
    ranked = [name for name in columns if chosen.get(name) == "title"]
    ranked += sorted((name for name in free if names.key(name) in names.TITLES), key=names.key, reverse=True)
    ranked += [name for name in free if (names.stem(name, words) or (0,))[0] == 2 and "mail" not in name.lower()]
    return next(iter(ranked), None)


def _has_several(ids: pl.Series, column: pl.Series) -> bool:
    """Whether a table gives an id one row for each of its values."""
    count = ids.n_unique()
    return count < len(ids) and pl.DataFrame({"id": ids, "value": column}).n_unique() > 1.05 * count


def _merged(frame: pl.DataFrame) -> pl.DataFrame:
    """One row an id: tags are pooled, and of other values the last that is given stands."""
    tags = pl.selectors.by_dtype(pl.List(pl.String))
    pooled = tags.explode().drop_nulls().unique(maintain_order=True)
    last = (~tags - pl.selectors.by_name("id")).drop_nulls().last()
    return frame.group_by("id", maintain_order=True).agg(pooled, last)[frame.columns]
