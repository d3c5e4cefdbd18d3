"""MediaWiki export files, and cutting them into pieces that can be read apart."""

import gzip
import html
import re
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from nearkin.errors import InputError
from nearkin.progress import bar, log
from nearkin.readers.wiki import bzip2

PIECE_BYTES = 4 << 20
READ_ERRORS = (OSError, EOFError, zlib.error)
_CHUNK_BYTES = 1 << 16
_PAGE = b"<page>"


@dataclass(frozen=True)
class Piece:
    """The pages that begin between two offsets in a file. `namespaces` are the prefixes of non-articles."""

    path: Path
    start: int
    stop: int
    namespaces: frozenset[str]

    def xml(self) -> Iterator[tuple[int, bytes]]:
        """Yield these pages as an export of their own, in chunks, each with the offset that it comes from."""
        opening = _PAGE if self.start else b"<mediawiki"
        opened, held, own, offset = False, b"", 0, self.start
        for offset, chunk in _chunks(self.path, self.start):
            data = held + chunk
            own = len(data) if offset < self.stop else own  # How much of `data` lies before `stop`.
            at = 0
            if not opened and 0 <= (at := data.find(opening)) < own:
                opened = True
                yield offset, b"<mediawiki>" if self.start else b""
            if opened and (end := data.find(_PAGE, own)) >= 0:
                yield offset, data[at:end] + b"</mediawiki>"
                return
            cut = max(len(data) - len(opening), at if opened else 0)  # A tag may span two chunks.
            if opened:
                yield offset, data[at:cut]
            held, own = data[cut:], max(own - cut, 0)
            if not opened and not own and offset >= self.stop:
                return
        if opened:
            yield offset, held


def pieces(path: Path) -> list[Piece]:
    """Check that a file is an export, and cut it. A gzip file can only be read from its start."""
    head = b""
    try:
        for _, chunk in _chunks(path, 0):
            head += chunk
            if len(head) >= _CHUNK_BYTES or _PAGE in head:
                break
    except READ_ERRORS as error:
        if b"<mediawiki" not in head:
            raise InputError(f"cannot read the start of {path}: {error}; check the name or fetch it again") from None
    if re.match(rb"\d+:\d+:", head):
        log.info("skipping %s: an index is not needed", path.name)
        return []
    prolog, root, header = head.partition(_PAGE)[0].decode(errors="replace").partition("<mediawiki")
    if not root:
        raise InputError(f"{path} is not a MediaWiki export; give UTF-8 XML, either plain, .gz or .bz2")
    if "<!DOCTYPE" in prolog:
        raise InputError(f"{path} has a DTD, which no MediaWiki export has; remove its <!DOCTYPE>")
    namespaces = frozenset(map(html.unescape, re.findall(r"<namespace [^<>]*>([^<]+)</namespace>", header)))
    size = path.stat().st_size
    step = size if _magic(path) == b"\x1f\x8b" else PIECE_BYTES
    return [Piece(path.resolve(), at, min(at + step, size), namespaces) for at in range(0, size, step)]


def _magic(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(2)


def _chunks(path: Path, start: int) -> Iterator[tuple[int, bytes]]:
    """Yield a file's XML from an offset on. No chunk spans the start of a piece."""
    magic = _magic(path)
    if magic == b"BZ":
        yield from bzip2.blocks(path, start)
        return
    with path.open("rb") as file:
        if magic == b"\x1f\x8b":
            with gzip.open(file) as text, bar(path.name, total=path.stat().st_size, unit="B") as progress:
                while chunk := text.read1(_CHUNK_BYTES):
                    yield start, chunk
                    read = file.tell() - 1 - start
                    progress.update(read)
                    start += read
        else:
            file.seek(start)
            while chunk := file.read(min(_CHUNK_BYTES, PIECE_BYTES - start % PIECE_BYTES)):
                yield start, chunk
                start += len(chunk)
