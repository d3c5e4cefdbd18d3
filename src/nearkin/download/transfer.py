"""Fetching files over one HTTP connection at a time: resumed, checksummed, and patient when told to wait."""

import hashlib
import os
import time
from collections.abc import Callable
from dataclasses import dataclass
from http.client import HTTPException, HTTPResponse
from importlib.metadata import version
from pathlib import Path
from typing import TypeVar
from urllib.error import HTTPError
from urllib.parse import quote
from urllib.request import Request, urlopen

from nearkin.errors import NearkinError
from nearkin.files import flush
from nearkin.progress import bar, log

T = TypeVar("T")

_ATTEMPTS = 4
_LONGEST_WAIT = 120  # Seconds.
_TEXT_LIMIT = 32 << 20


class MissingError(NearkinError):
    """The server has nothing at an address."""


@dataclass(frozen=True)
class Remote:
    """A published file. `address` is relative to the mirror, and `algorithm` is a name that hashlib knows."""

    address: str
    size: int
    algorithm: str
    digest: str

    @property
    def name(self) -> str:
        return self.address.rpartition("/")[2]


def read_text(url: str) -> str:
    """A listing, a status file or a checksum."""

    def attempt() -> str:
        with _open(url) as reply:
            return reply.read(_TEXT_LIMIT).decode(errors="replace")

    return _retrying(url, attempt)


def read_size(url: str) -> int:
    def attempt() -> int:
        with _open(url, method="HEAD") as reply:
            return int(reply.headers.get("Content-Length", ""))

    return _retrying(url, attempt)


def fetch(mirror: str, remote: Remote, target: Path) -> None:
    """Complete `TARGET.partial`, and give it the target's name once its checksum holds."""
    url, draft = f"{mirror}/{remote.address}", Path(f"{target}.partial")
    draft.touch()
    if draft.stat().st_size < remote.size:
        _retrying(url, lambda: _append(url, draft, remote))
    with draft.open("rb") as file:
        digest = hashlib.file_digest(file, lambda: hashlib.new(remote.algorithm, usedforsecurity=False))
    if digest.hexdigest() != remote.digest.lower():
        draft.unlink()
        raise NearkinError(f"{url} does not match its published checksum, so it was discarded; run this again")
    flush(draft)
    draft.replace(target)


def _append(url: str, draft: Path, remote: Remote) -> None:
    with _open(url, start=draft.stat().st_size) as reply:
        mode = "ab" if reply.status == 206 else "wb"  # A server may ignore the range.
        with draft.open(mode) as file, bar(remote.name, total=remote.size, unit="B") as progress:
            progress.update(file.tell())
            while (left := remote.size - file.tell()) > 0:
                if not (chunk := reply.read1(min(left, 1 << 20))):
                    raise ConnectionError("the connection closed early")
                progress.update(file.write(chunk))


def _open(url: str, *, method: str = "GET", start: int = 0) -> HTTPResponse:
    """Wikimedia's User-Agent policy asks for a client's name and version, the word bot, and a contact."""
    contact = quote(os.environ.get("NEARKIN_CONTACT", ""), safe=" @:/;+?=%")
    headers = {"User-Agent": f"nearkin-bot/{version('nearkin')}" + (f" ({contact})" if contact else "")}
    if start:
        headers["Range"] = f"bytes={start}-"
    return urlopen(Request(url, headers=headers, method=method), timeout=60)


def _retrying(url: str, attempt: Callable[[], T]) -> T:
    for number in range(1, _ATTEMPTS + 1):
        wait = 2 ** (number - 1)
        try:
            return attempt()
        except HTTPError as error:
            error.close()
            problem, asked = str(error), error.headers.get("Retry-After", "")
            wait = int(asked) if asked.isdecimal() else wait
            if error.code == 404:
                raise MissingError(f"there is nothing at {url}; check the name") from None
            if error.code == 403:
                advice = "set NEARKIN_CONTACT to your email address, or use a mirror"
                raise NearkinError(f"{url} was refused ({problem}); {advice}") from None
            if (error.code < 500 and error.code != 429) or wait > _LONGEST_WAIT:
                break
        except (OSError, HTTPException) as error:
            problem = str(getattr(error, "reason", error))
        if number < _ATTEMPTS:
            log.info("%s: %s; trying again in %d s", url, problem, wait)
            time.sleep(wait)
    raise NearkinError(f"cannot fetch {url} ({problem}); run this again later, and it will resume")
