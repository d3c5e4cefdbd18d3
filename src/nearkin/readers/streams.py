"""Files on disk or in a zip, compressed or not, as blocks of whole lines in UTF-8."""

import bz2
import gzip
import io
import lzma
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePath
from typing import IO, Any

from nearkin.errors import InputError
from nearkin.progress import log

File = Path | zipfile.Path
BLOCK = 1 << 24
_CODE_PAGES = ["cp1252", "cp1250", "cp1251", "gb18030", "big5", "cp932", "cp949"]
_UNICODE = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]
_PACKED: dict[bytes, Any] = {b"\x1f\x8b": gzip.open, b"BZh": bz2.open, b"\xfd7zXZ": lzma.open}


def plain_name(file: File) -> PurePath:
    """A file's name in lower case, without the suffix of its compression."""
    name = PurePath(file.name.lower())
    return name.with_suffix("") if name.suffix in (".gz", ".bz2", ".xz") else name


@contextmanager
def opened(file: File) -> Iterator[IO[bytes]]:
    try:
        with file.open("rb") as raw:
            start = raw.read(5)
            raw.seek(0)
            yield next((unpack(raw) for magic, unpack in _PACKED.items() if start.startswith(magic)), raw)
    except (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, NotImplementedError) as error:
        raise InputError(f"{file} cannot be read ({error}); check that it is whole and readable") from None


def blocks(file: File, encoding: str | None, size: int | None = None) -> Iterator[bytes]:
    """Whole lines, never cut inside quotes. `encoding` is for text that is not Unicode; else it is detected."""
    with opened(file) as stream:
        lines: IO[Any] = stream
        try:
            while block := _whole_lines(lines, size or BLOCK):
                if lines is stream and (0 in block or not block.isascii()):  # Until here there was nothing to decode.
                    found = _detect(file, block, encoding)
                    if found not in _UNICODE and not (encoding or size):
                        log.info(f"{file} is not UTF-8, and is read as {found}; --encoding says otherwise")
                    stream.seek(-len(block), io.SEEK_CUR)
                    lines = io.TextIOWrapper(stream, found)
                else:
                    yield block.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in block else block
        except UnicodeError as error:
            raise InputError(f"{file}: {error}; save it as UTF-8, or give the right --encoding") from None


def _whole_lines(lines: IO[Any], size: int) -> bytes:
    block = lines.read(size) + lines.readline()
    quote = '"' if isinstance(block, str) else b'"'
    if quote in block and block.count(quote) % 2:
        more: list[Any] = []
        while len(more) < 10_000 and (line := lines.readline()):  # A stray quote is never closed.
            more.append(line)
            if line.count(quote) % 2:
                break
        block += block[:0].join(more)
    return block.encode() if isinstance(block, str) else block


def check_encoding(name: str) -> None:
    import chardet

    try:
        chardet.detect(b"a", include_encodings=[name], no_match_encoding=None)
    except ValueError:
        raise InputError(f"--encoding {name!r} is not known; give one such as cp1252 or gb18030") from None


def _detect(file: File, block: bytes, given: str | None) -> str:
    import chardet

    lines = [block] if 0 in block else [line for line in block.splitlines(True) if not line.isascii()]
    choices = _UNICODE + ([given] if given else _CODE_PAGES)
    found = chardet.detect(b"".join(lines), include_encodings=choices, no_match_encoding=given, compat_names=False)
    if found["encoding"] is None:
        raise InputError(f"{file} is not text in a usual encoding; give --encoding, or save it as UTF-8")
    if found["encoding"] not in _UNICODE:  # A code page would garble a file that is UTF-8 for the most part.
        bad = [line for line in lines if "\ufffd" in line.decode(errors="replace")]
        if 0 < 2 * len(bad) < len(lines):
            raise InputError(f"{file} is UTF-8 but for lines such as {bad[0]!r:.80}; mend them")
    return found["encoding"]
