"""The readers' entry points: a whole dataset, a catalogue alone, or pairs to predict."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, get_args

import polars as pl

from nearkin.data import Catalogue, Dataset, Kind
from nearkin.data.columns import DateOrder, refuse
from nearkin.errors import InputError, check_choice
from nearkin.progress import log
from nearkin.readers import links, names
from nearkin.readers.folders import Contents, contents
from nearkin.readers.ids import text_ids
from nearkin.readers.logs import read_log
from nearkin.readers.records import holds_records, read_records
from nearkin.readers.roles import Column, Roles, find_roles, is_graph
from nearkin.readers.sides import attach, one_file, open_catalogue
from nearkin.readers.streams import File
from nearkin.readers.tables import Format, open_table
from nearkin.wording import listed


def read(
    source: Any,
    *,
    items: Any = None,
    users: Any = None,
    kind: Kind | None = None,
    user_col: Column = None,
    item_col: Column = None,
    value_col: Column = None,
    time_col: Column = None,
    types: Mapping[str, str] | None = None,
    header: bool | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
    decimal: str | None = None,
    date_order: DateOrder | None = None,
    min_count: int | None = None,
    stop_list: Iterable[str] | None = None,
    lowercase: bool = True,
) -> Dataset:
    """Read a log or a link graph, with its catalogues. The dataset's `notes` say how it was read.

    `source` is a file, a folder, a zip, a list of part files, a pandas or Polars frame, or a SciPy sparse
    matrix of users by items. `items` and `users` are files or frames. What is left as None is worked out.

    A column is a name or a position from 1; `value_col` and `time_col` may be "none". `types` maps a
    catalogue's column to a feature type, or to "id", "title" or "skip". `decimal` is "." or ",".
    In a link graph, `min_count=1`, `stop_list=()` and `lowercase=False` each switch one cleaning step off.
    """
    check_choice("--kind", kind, get_args(Kind))
    if min_count is not None and min_count < 1:
        raise InputError(f"--min-count is {min_count}; give 1 or more")
    chosen = Roles(user_col, item_col, value_col, time_col)
    format = Format(header, encoding, sheet, decimal, date_order, chosen.names)
    found = _contents(source, format)
    records = all(isinstance(part, File) and holds_records(part) for part in found.log)
    if records:
        check_choice("--kind", kind, ("links",))
        data = read_records(found.log)
    else:
        data = read_log([open_table(part, format) for part in found.log], kind, chosen, date_order)
    if data.kind == "links":
        data = links.fold_case(data, lower=records) if lowercase else data
        stop_list = [stop_list] if isinstance(stop_list, str) else stop_list
        data = links.prune(data, links.STOP_LIST if stop_list is None else stop_list, min_count)
    if found.unused:
        data = data.noted(f"not read: {listed([file.name for file in found.unused], 6)}")

    sources = {}
    for role, given, beside in (("items", items, found.items), ("users", users, found.users)):
        if (file := beside if given is None else one_file(given)) is not None:
            is_log = isinstance(file, File) and any(isinstance(part, File) and part == file for part in found.log)
            sources[role] = file, replace(format, header=None, sheet=None if is_log else sheet)
    data = attach(data, sources, types or {})
    if data.kind == "links":
        data = replace(data, users=links.with_titles(data.users), items=links.with_titles(data.items))
    return data


def read_catalogue(
    source: Any,
    *,
    noun: str,
    types: Mapping[str, str] | None = None,
    like: Catalogue | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
    decimal: str | None = None,
    date_order: DateOrder | None = None,
) -> Catalogue:
    """Read an item or user table alone. With `like`, its columns take that catalogue's names and types."""
    format, known = Format(None, encoding, sheet, decimal, date_order), None if like is None else like.ids
    catalogue, notes, columns = open_catalogue(one_file(source), noun, types or {}, format, known, like)
    for name in types or {}:
        names.given(columns, name, "--type")
    for note in notes:
        log.info(note)
    return catalogue


def read_pairs(
    source: Any,
    user_col: Column = None,
    item_col: Column = None,
    *,
    kind: Kind | None = None,
    header: bool | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
) -> pl.DataFrame:
    """The text columns `user` and `item`, in the order given and with repeats."""
    chosen = Roles(user_col, item_col, "none", "none")
    format = Format(header, encoding, sheet, wanted=chosen.names)
    frames = []
    for part in _contents(source, format).log:
        table = open_table(part, format)
        is_links = is_graph(table) or (kind == "links" and not names.matching(table.columns, names.USERS))
        roles = find_roles(table, "links" if is_links else None, chosen)
        rows, frame = table.whole(list(roles.values())), {}
        with table.locating(rows):
            for role in ("user", "item"):
                frame[role] = ids = text_ids(rows[roles[role]])
                refuse(ids, ids == "", f"names no {role}; fill it in, or remove the row")
        frames.append(pl.DataFrame(frame))
    return pl.concat(frames)


def _contents(source: Any, format: Format) -> Contents:
    if isinstance(source, str | os.PathLike):
        return contents(source, format)
    if isinstance(source, list | tuple) and source:
        return Contents([part for each in source for part in _contents(each, format).log])
    return Contents([source])
