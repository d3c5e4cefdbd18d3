"""Files on disk or in a zip, compressed or not, as blocks of whole lines in UTF-8."""

import bz2
import codecs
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
_ENCODINGS = [*_CODE_PAGES, "utf-16", "utf-16-le", "utf-16-be", "utf-32"]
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
    """Whole lines, never cut inside quotes. `encoding` is for text that is not UTF-8; else it is detected."""
    with opened(file) as stream:
        start = stream.read(1 << 12)
        stream.seek(len(codecs.BOM_UTF8) if start.startswith(codecs.BOM_UTF8) else 0)
        lines: IO[Any] = stream
        if start.count(0) > len(start) // 16 or start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            lines = io.TextIOWrapper(stream, _detect(file, start))  # UTF-16 or 32: a byte 10 is no line's end.
        try:
            while block := _whole_lines(lines, size or BLOCK):
                if not block.isascii() and not _is_utf8(block):
                    foreign = [line for line in block.splitlines(True) if not line.isascii()]
                    if 2 * sum(map(_is_utf8, foreign)) > len(foreign):
                        bad = next(line for line in foreign if not _is_utf8(line))
                        raise InputError(f"{file} is UTF-8 but for lines such as {bad!r:.80}; mend them")
                    if encoding is None:
                        encoding = _detect(file, b"".join(foreign))
                        if size is None:
                            log.info(f"{file} is not UTF-8, and is read as {encoding}; --encoding says otherwise")
                    block = block.decode(encoding).encode()
                yield block.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in block else block
        except (UnicodeError, LookupError) as error:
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


def _is_utf8(block: bytes) -> bool:
    try:
        block.decode()
    except UnicodeDecodeError:
        return False
    return True


def _detect(file: File, sample: bytes) -> str:
    import chardet

    encoding = chardet.detect(sample, include_encodings=_ENCODINGS, no_match_encoding=None)["encoding"]
    if encoding is None:
        raise InputError(f"{file} is not text in a usual encoding; give --encoding, or save it as UTF-8")
    return encoding
