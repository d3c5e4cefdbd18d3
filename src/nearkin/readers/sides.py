"""Opening the tables of items and users, and attaching them to a log."""

import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import polars as pl

from nearkin.data import Catalogue, Dataset
from nearkin.errors import InputError
from nearkin.readers import names
from nearkin.readers.catalogues import type_catalogue
from nearkin.readers.folders import files_of
from nearkin.readers.movielens import side_file
from nearkin.readers.streams import File
from nearkin.readers.tables import Format, open_table
from nearkin.wording import counted, listed


class Opened(NamedTuple):
    """A catalogue, notes on how it was read, and the names of its source's columns."""

    catalogue: Catalogue
    notes: list[str]
    columns: list[str]


def one_file(source: Any) -> Any:
    """The file that a path, a folder or a zip stands for. A frame stays as it is."""
    if not isinstance(source, str | os.PathLike):
        return source
    files = files_of(source)
    if len(files) != 1:
        raise InputError(f"{source} holds {len(files)} files; give the catalogue's own file")
    return files[0]


def open_catalogue(
    source: Any, noun: str, types: Mapping[str, str], format: Format, known: pl.Series | None, like: Catalogue | None
) -> Opened:
    """`known` ids help to find the header and the id column, and `like` fixes the names and types."""
    if isinstance(source, File) and (side := side_file(source)):
        if not any(names.key(name) in side.table.columns for name in types):
            features = ", ".join(f"{feature.name!r} is {feature.type}" for feature in side.features)
            return Opened(side, [f"{source}: {side.size}; {features}"], [])
        types = {f.name: f.type for f in side.features if not f.of and f.name != "title"} | {**types}
        source = side.table
    format = replace(format, wanted=(*format.wanted, *types), topic=names.words_for(noun))
    table = open_table(source, format)
    if not table.header.sure and known is not None and table.columns[0] in known:
        table = open_table(source, replace(format, header=False))
    return Opened(*type_catalogue(table, noun, types, format.date_order, known, like), list(table.columns))


def attach(data: Dataset, sources: Mapping[str, tuple[Any, Format]], types: Mapping[str, str]) -> Dataset:
    """The dataset with the catalogues in `sources`, under "items" and "users"."""
    sides, columns = {}, set[str]()
    for role, (source, format) in sources.items():
        old = getattr(data, role)
        new, notes, own = open_catalogue(source, old.noun, types, format, old.ids, None)
        data = replace(data, **{role: replace(old, noun=new.noun)}).noted(*notes, *_overlap(old, new, role))
        if old.attributes:  # Such as the fields of infoboxes.
            kept = old.table.select("id", pl.exclude(new.table.columns))
            new = replace(new, table=new.table.join(kept, "id", "full", coalesce=True))
        sides[role] = new
        columns |= {*map(names.key, own)}
    for name in types:
        if names.key(name) not in columns:
            raise InputError(f"--type: no catalogue has a column {name!r}; check its name, --items and --users")
    return data.described(**sides) if sides else data


def _overlap(old: Catalogue, new: Catalogue, role: str) -> list[str]:
    """Notes on the ids that only the log has, or only its catalogue."""
    shared = int(old.ids.is_in(new.ids.implode()).sum())
    if not shared:
        raise InputError(
            f"--{role}: none of its ids ({listed(new.ids[:3].to_list())}) is in the log "
            f"({listed(old.ids[:3].to_list())}); name the id column with --type COLUMN=id"
        )
    return [
        f"the {lacking} lacks {len(side) - shared:,} of the {having}'s {counted(len(side), new.noun)}"
        for lacking, having, side in (("catalogue", "log", old), ("log", "catalogue", new))
        if shared < len(side)
    ]
