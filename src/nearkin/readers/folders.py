"""What a path holds: the parts of one log, and perhaps its catalogues."""

import os
import re
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from nearkin.errors import InputError
from nearkin.files import StrPath
from nearkin.readers import names
from nearkin.readers.movielens import LAYOUTS
from nearkin.readers.records import holds_records
from nearkin.readers.streams import File, plain_name
from nearkin.readers.tables import Format, open_table
from nearkin.wording import listed

_SUFFIXES = {".csv", ".tsv", ".tab", ".txt", ".dat", ".json", ".jsonl", ".ndjson", ".parquet", ".pq", ".xlsx", ".xls"}
_HELD_OUT = {"test", "testing", "testset", "valid", "validation", "val", "dev", "holdout", "heldout", "eval"}


class Contents(NamedTuple):
    log: Sequence[File]
    items: File | None = None
    users: File | None = None
    unused: Sequence[File] = ()


def parts(source: StrPath) -> list[Path]:
    """The files that hold a folder's log, or the one file given. `read` takes each on its own."""
    path = Path(source)
    return [Path(str(file)) for file in contents(path, Format()).log] if path.is_dir() else [_existing(path)]


def catalogues(source: StrPath) -> dict[str, Path]:
    """The `items` and `users` tables that lie in a folder beside the log."""
    found = contents(source, Format()) if Path(source).is_dir() else Contents([])
    return {side: Path(str(file)) for side, file in (("items", found.items), ("users", found.users)) if file}


def files_of(source: StrPath) -> list[File]:
    """A file itself, or the files in a folder or a zip, in the order of their names."""
    path = _existing(Path(source))
    if path.is_dir():
        return list(_walk(path))
    if path.suffix.lower() != ".zip":
        return [path]
    try:
        archive = zipfile.ZipFile(path)
    except (OSError, zipfile.BadZipFile) as error:
        raise InputError(f"{path} cannot be read ({error}); fetch or pack it again") from None
    if any(member.flag_bits & 1 for member in archive.infolist()):
        raise InputError(f"{path} has a password; unpack it first")
    return list(_walk(zipfile.Path(archive)))


def contents(source: StrPath, format: Format) -> Contents:
    files = files_of(source)
    if len(files) == 1:
        return Contents([_finished(files[0])])
    by_name = {str(plain_name(file)): file for file in files}
    for ratings, films, people in LAYOUTS:
        if {ratings, films} <= by_name.keys() and sum(str(plain_name(file)) == ratings for file in files) == 1:
            return Contents([by_name[ratings]], by_name[films], by_name.get(people) or by_name.get("users.csv"))

    unused = [file for file in map(_finished, files) if not _is_table(file)]
    files = [file for file in files if _is_table(file)]
    if not files:
        raise InputError(f"{source} holds no tables; give a file of delimited text, JSON, Parquet or xlsx")
    items, users = (_named(files, names.words_for(noun)) for noun in ("item", "user"))
    rest = [file for file in files if file not in (items, users)]
    if not rest:
        rest, items, users = files, None, None
    inside = [str(file).removeprefix(str(Path(source))).lstrip("/" + os.sep) for file in rest]
    splits = {frozenset((_HELD_OUT | {"train"}) & {w.strip("0123456789") for w in names.tokens(n)}) for n in inside}
    if len(splits) > 1:
        raise InputError(f"{source} holds a split ({listed(inside, 4)}); give the training file alone")
    if all(map(holds_records, rest)) or _are_parts(rest, format):
        return Contents(rest, items, users, unused)
    raise InputError(
        f"{source} holds different tables ({listed(inside, 6)}); "
        "give the log's file, and catalogues with --items and --users"
    )


def _is_table(file: File) -> bool:
    return plain_name(file).suffix in _SUFFIXES or re.fullmatch(r"part-[-\w]+", plain_name(file).name) is not None


def _are_parts(files: Sequence[File], format: Format) -> bool:
    """Whether files share a format and a header or, if they have none, a name but for its numbers."""
    tables = [open_table(file, format) for file in files]
    kinds = {
        (plain_name(file).suffix, frozenset(map(names.key, table.columns)))
        if table.header.names is not None
        else (re.sub(r"[\da-f]*\d[\da-f]*", "", plain_name(file).name), frozenset(table.columns))
        for file, table in zip(files, tables, strict=True)
    }
    return len(kinds) == 1


def _existing(path: Path) -> Path:
    if not os.path.isfile(path) and not os.path.isdir(path):  # noqa: PTH112, PTH113  Path's raise on a long name.
        raise InputError(f"{path} is not a file or a folder; check the path")
    return path


def _finished(file: File) -> File:
    if file.name.endswith(".partial"):
        raise InputError(f"{file} is an unfinished extraction; run nearkin wiki again to finish it")
    return file


def _walk(folder: File) -> Iterator[File]:
    inside: list[File] = [*folder.iterdir()]
    for file in sorted(inside, key=lambda file: file.name):
        if not file.name.lower().startswith((".", "_", "~$", "readme", "license", "licence")):
            yield from _walk(file) if file.is_dir() else [file]


def _named(files: Sequence[File], words: frozenset[str]) -> File | None:
    """The one file with a name such as `products.csv`."""
    found = [file for file in files if names.stem(plain_name(file).stem, words)]
    return found[0] if len(found) == 1 else None
