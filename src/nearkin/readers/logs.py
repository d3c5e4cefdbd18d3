"""From tables to a clean log: values and times parsed, the kind settled, and every dropped row counted."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import polars as pl

from nearkin.arrays import Floats, Ints
from nearkin.data import Catalogue, Dataset, Kind, Vocabulary, as_ids
from nearkin.data.columns import CellError, DateOrder, blank, date_order_of, parse, refuse
from nearkin.data.log import DAY
from nearkin.errors import InputError
from nearkin.progress import bar
from nearkin.readers import names
from nearkin.readers.roles import Roles, find_roles, holds_ids, is_graph
from nearkin.readers.tables import Table

_ANSWERS = {"true": "1", "yes": "1", "false": "0", "no": "0"}
_SHEET_EPOCH = 25_569  # 1 January 1970, in a spreadsheet's days.


def read_log(tables: Sequence[Table], kind: Kind | None, chosen: Roles, date_order: DateOrder | None) -> Dataset:
    """One dataset from the parts of a log."""
    first = tables[0]
    kind = kind or ("links" if is_graph(first) else None)
    alike = {(*table.columns, table.header.sure): table for table in reversed(tables)}
    found = {columns: find_roles(table, kind, chosen) for columns, table in alike.items()}
    roles = [found[(*table.columns, table.header.sure)] for table in tables]
    for table, its in zip(tables, roles, strict=True):
        if its.keys() != roles[0].keys():
            raise InputError(f"{table.name} and {first.name} have different columns; give parts of one log")
    data = Dataset.of(kind or "events", _ahead(_frames(list(zip(tables, roles, strict=True)), date_order)))
    noun = names.stem(roles[0]["item"], names.ITEMS - {"iid", "prod", "sku", "stock", "asin", "isbn", "content"})
    items = replace(data.items, noun=noun[1] if noun and noun[1].isascii() else "item")
    if not len(data):
        raise InputError(f"{first.name} has no rows; export it again")
    users, user = respelled(data.users, data.log.user, whole_ids(data.users.ids))
    items, item = respelled(items, data.log.item, whole_ids(items.ids))
    data = replace(data, users=users, items=items, log=data.log._replace(user=user, item=item))

    words = {"user": data.users.noun}
    taken = ", ".join(f"{words.get(role, role)} = {name!r}" for role, name in roles[0].items())
    unused = [name for name in first.columns if name not in roles[0].values()]
    notes = [
        *first.notes,
        f"{first.name}{f' and {len(tables) - 1:,} more parts' if tables[1:] else ''}: {len(data):,} rows"
        f"{', no header' if first.header.names is None else ''}; {taken}"
        + (f"; not used: {names.listed(unused)}" if unused else ""),
    ]
    if kind is None and data.log.value is not None:
        kind, why = _kind_of(data.log.value, roles[0]["value"])
        data = replace(data, kind=kind)
        notes.append(f"taken as {kind}, since {why}; --kind says otherwise")
    if data.kind == "ratings" and data.log.value is None:
        raise InputError(f"{first.name}: no ratings among {names.listed(first.columns)}; give --value-col")
    data = _cleaned(data, notes)
    if not len(data):
        raise InputError(f"{first.name} has no rows to learn from ({notes[-1]}); check the file and its columns")
    return replace(data, notes=tuple(notes))


def whole_ids(ids: pl.Series) -> pl.Series:
    """A column of whole numbers that has blanks is saved by pandas as 7.0, 8.0: those ids are 7 and 8."""
    decimals = ids.str.ends_with(".0").any() and ids.str.contains(r"^(\d+(\.0)?)?$").all()
    return ids.str.strip_suffix(".0") if decimals else ids


def id_column(column: pl.Series) -> pl.Series:
    """Refuse what cannot be ids, and spell a missing one as empty text."""
    if not holds_ids(column):
        raise CellError(f"column {column.name!r}: {column.dtype} values are not ids; give one id a row")
    if column.dtype.is_float():
        exact = 2**24 if column.dtype == pl.Float32 else 2**53
        refuse(column, column.fill_nan(0).abs() > exact, "has lost digits as a decimal; store ids as text")
        return as_ids(column).fill_null("")
    return column.cast(pl.String).fill_null("") if column.has_nulls() or not column.dtype.is_integer() else column


def respelled(side: Catalogue, rows: Ints, ids: pl.Series) -> tuple[Catalogue, Ints]:
    """A side of the log with another spelling for each id. Those that become the same are merged."""
    if ids.equals(side.ids):
        return side, rows
    vocabulary, merged = Vocabulary.numbered(ids)
    return replace(side, table=vocabulary.ids.to_frame()), merged[rows]


def _ahead(frames: Iterator[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    """Prepare each frame on another thread, while the one before it is in use."""
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(next, frames, None)
        while (frame := coming.result()) is not None:
            coming = pool.submit(next, frames, None)
            yield frame


def _frames(parts: Sequence[tuple[Table, dict[str, str]]], order: DateOrder | None) -> Iterator[pl.DataFrame]:
    with bar("reading", unit="rows") as progress:
        for table, roles in parts:
            for batch in _ahead(table.batches(list(roles.values()))):
                if batch.is_empty():
                    continue
                with table.locating(batch):
                    frame = {side: id_column(batch[roles[side]]) for side in ("user", "item")}
                    if "value" in roles:
                        frame["value"] = _values(batch[roles["value"]], table.decimal)
                    if "time" in roles:
                        time = batch[roles["time"]]
                        order = order or _date_order(time, parts)
                        frame["time"] = _seconds(time, order, table.decimal)
                progress.update(batch.height)
                yield pl.DataFrame(frame)
    yield pl.DataFrame(schema=dict.fromkeys(parts[0][1], pl.Float64))


def _values(column: pl.Series, decimal: str | None) -> pl.Series:
    if column.dtype == pl.String and as_ids(column.head(100)).str.to_lowercase().is_in(list(_ANSWERS)).any():
        column = as_ids(column).str.to_lowercase().replace(_ANSWERS)
    values = parse(column, "number", decimal=decimal)
    refuse(values, values.abs() > 1e30, "is too large; mend it, or clear it")
    return values


def _date_order(time: pl.Series, parts: Sequence[tuple[Table, dict[str, str]]]) -> DateOrder | None:
    """For dates that end in the year: what the first one to show its order says, wherever it is."""
    if time.dtype != pl.String or not time.drop_nulls().head(100).str.contains(r"^\s*\d\d?[-/.]\d\d?[-/.]").any():
        return None
    columns = (batch[roles["time"]] for table, roles in parts for batch in table.batches([roles["time"]]))
    return next(filter(None, map(date_order_of, columns)), None)


def _seconds(time: pl.Series, order: DateOrder | None, decimal: str | None) -> pl.Series:
    """Dates, or numbers in the unit that their size shows."""
    sample = time.drop_nulls().head(100)
    if not time.dtype.is_nested() and not time.dtype.is_temporal():
        sample = as_ids(sample).filter(~blank(sample))
        if sample.len() and sample.str.contains(r"^\d\d?:\d\d(:\d\d)?$").all():
            refuse(time, ~blank(time), "has no date; name another --time-col, or give --time-col none")
        numeric = parse(sample, "number", strict=False).count() > sample.len() / 2
        if numeric and not sample.str.contains(r"^(19|20)\d\d(0[1-9]|1[0-2])[0-3]\d$").all():
            numbers = parse(time, "number", decimal=decimal)
            low, high = numbers.to_frame().select(low=pl.first().min(), high=pl.first().max()).row(0)
            if {"date", "day", "datum", "at", "on"} & {*names.tokens(time.name)} and high < 80_000:
                return (numbers - (_SHEET_EPOCH if low > 20_000 else 0)) * DAY
            unit = next((unit for unit in (1e9, 1e6, 1e3) if high > 1e8 * unit), 1)
            return numbers if unit == 1 else numbers / unit
    try:
        return parse(time, "date", date_order=order).dt.epoch("us") / 1e6
    except CellError as error:
        raise CellError(f"{error} (--time-col none leaves times out)", error.row) from None


def _kind_of(value: Floats, column: str) -> tuple[Kind, str]:
    low, high = np.fmin.reduce(value, initial=np.inf), np.fmax.reduce(value, initial=-np.inf)
    if not low < high:
        return "events", f"{column!r} never varies"
    span = f"{column!r} runs from {low:,.7g} to {high:,.7g}"
    words = {word.removesuffix("s") for word in names.tokens(column)} | {names.key(column)}
    if words & names.RATINGS:
        return "ratings" if high <= 100 else "events", span
    if words & names.COUNTS or high > 10:
        return "events", span
    mostly_one = low == 1 and np.mean(value == 1) > 0.5
    return ("events", f"{span} and is mostly 1") if mostly_one else ("ratings", span)


def _cleaned(data: Dataset, notes: list[str]) -> Dataset:
    user, item, value, _ = data.log
    faults = {
        f"no {side.noun}": rows == 0
        for side, rows in ((data.users, user), (data.items, item))
        if len(side) and side.table["id"][0] == ""  # The shortest id comes first.
    }
    if value is not None and data.kind == "ratings":
        faults["no rating"] = np.isnan(value)
    elif value is not None:
        faults["a value of zero or less"] = value <= 0
    keep = np.ones(len(data), bool)
    for why, bad in faults.items():
        if count := int(np.count_nonzero(bad & keep)):
            notes.append(f"left out {names.counted(count, 'row')} with {why}")
            keep &= ~bad
    data = data if keep.all() else data.where(keep)

    for name, column in (("value", data.log.value), ("time", data.log.time)):
        if column is None or not (count := int(np.count_nonzero(missing := np.isnan(column)))):
            continue
        if count == len(column):
            data = replace(data, log=data.log._replace(**{name: None}))  # type: ignore[arg-type]
            notes.append(f"the {name} column is blank throughout")
        else:
            column[missing], word = (1, "1") if name == "value" else (np.fmin.reduce(column), "the oldest")
            notes.append(f"took a blank {name} as {word} in {names.counted(count, 'row')}")
    return data
