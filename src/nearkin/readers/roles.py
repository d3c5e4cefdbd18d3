"""Which columns of a log hold its users, items, values and times."""

from collections.abc import Sequence
from pathlib import PurePath
from typing import NamedTuple

from nearkin.data import Kind, as_ids
from nearkin.errors import InputError
from nearkin.readers import names
from nearkin.readers.ids import holds_ids
from nearkin.readers.names import matching
from nearkin.readers.tables import LINE, Table
from nearkin.wording import listed

_DATE = r"\d{4}[-/.]\d\d?[-/.]\d|\d\d?[-/. ]\w+[-/. ](19|20)\d\d\b|\d\d?/\d\d?/\d\d\b"
Column = str | int | None


class Roles(NamedTuple):
    """A column for each role. As the user's choice, each is a name, a position from 1, or "none"."""

    user: Column = None
    item: Column = None
    value: Column = None
    time: Column = None

    @property
    def names(self) -> list[str]:
        return [name for name in self if isinstance(name, str) and name != "none"]


def is_graph(table: Table) -> bool:
    """Whether the header says so, as `book,link` does, or else the file's name, as `links.tsv` does."""
    if table.header.names is None:
        return len(table.columns) == 2 and bool({"links", "edges"} & {*names.tokens(PurePath(table.name).name)})
    return not matching(table.columns, names.USERS) and bool(matching(table.columns, names.LINKS))


def find_roles(table: Table, kind: Kind | None, chosen: Roles) -> dict[str, str]:
    """The column for each role that has one."""
    if not table.header.sure:
        raise InputError(f"{table.name}: {listed(table.columns)} may be names or data; give --header or --no-header")
    choices = chosen._asdict()
    off = {role for role in ("value", "time") if choices[role] == "none"}
    roles = {
        role: names.given(table.columns, choice, f"{table.name}, --{role}-col")
        for role, choice in choices.items()
        if choice is not None and role not in off
    }
    if len({*roles.values()}) < len(roles):
        raise InputError(f"{table.name}: one column is given two roles in {roles}; give each its own")
    for role in ("item", "user") if kind == "links" else Roles._fields:
        if role in roles or role in off:
            continue
        free = [name for name in table.columns if name not in roles.values()]
        found = _by_position(table, role, free) if table.header.names is None else _by_name(kind, role, free)
        if kind == "links" and not found and len(table.columns) == 2:
            found = [name for name in free if role == "user" or not names.stem(name, names.LINKS)][:1]
        if role == "time" and not found and table.header.names is not None:
            found = _dated(table, [name for name in free if not names.is_other_date(name)], _DATE)
        if len(found) > 1:
            raise InputError(f"{table.name}: {listed(found)} could each be the {role}; choose with --{role}-col")
        if found:
            roles[role] = found[0]
        elif role in ("user", "item"):
            raise InputError(f"{table.name}: no {role} column among {listed(table.columns)}; give --{role}-col")
    return roles


def _by_position(table: Table, role: str, free: list[str]) -> list[str]:
    """User, item, value, time. A third column of dates is the time."""
    if role in ("user", "item"):
        return free[:1]
    if len(table.columns) < 3 or {*free} & {*table.columns[:2]}:
        return []
    dated = _dated(table, table.columns[2:3], rf"{_DATE}|\d{{9,}}(\.\d+)?$")
    if role == "time":
        return [name for name in dated or table.columns[3:4] if name in free]
    return [name for name in table.columns[2:3] if name in free and not dated]


def _dated(table: Table, columns: Sequence[str], pattern: str) -> list[str]:
    """Those of the columns whose first values are all dates."""
    found = []
    for cells in table.head(columns).drop(LINE, strict=False) if columns else ():
        if cells.count() and holds_ids(cells):
            found += [cells.name] if as_ids(cells).str.contains(f"^({pattern})").all() else []
    return found


def _by_name(kind: Kind | None, role: str, free: list[str]) -> list[str]:
    if role == "user":
        return matching(free, names.LINKS if kind == "links" else names.USERS)
    if role == "item":
        words = names.ITEMS | names.SOURCES if kind == "links" else names.ITEMS
        return matching(free, words) or [name for name in free if names.key(name) == "title"]
    if role == "time":
        found = [name for name in free if names.is_time(name)]
        for best in ("timestamp", "datetime", "date"):
            found = [name for name in found if names.key(name) == best] or found
        return found
    ratings, counts, values = (
        [name for name in free if (names.stem(name, words) or (0,))[0] == 1]
        for words in (names.RATINGS, names.COUNTS, names.VALUES)
    )
    if not ratings + counts:  # Such as `review_score` and `quantity_ordered`.
        ratings = [name for name in free if {"rating", "stars", "score"} & {*names.tokens(name)[-1:]}]
        counts = [name for name in free if {"quantity", "qty", "count"} & {*names.tokens(name)}]
    return {"ratings": ratings, "events": counts}.get(kind or "") or ratings + counts or values
