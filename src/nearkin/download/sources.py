"""MovieLens archives and Wikimedia dumps: where they are published, and their place in the cache."""

import json
import os
import re
import shutil
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path

from rich.filesize import decimal

from nearkin.download.transfer import MissingError, Remote, fetch, read_size, read_text
from nearkin.errors import InputError, NearkinError
from nearkin.files import cache_folder, replacing
from nearkin.progress import log
from nearkin.wording import counted

MOVIELENS = ("ml-100k", "ml-1m", "ml-10m", "ml-20m", "ml-25m", "ml-32m", "ml-latest-small", "ml-latest")
_GROUPLENS = "https://files.grouplens.org/datasets/movielens"
_WIKIMEDIA = "https://dumps.wikimedia.org"


def download(name: str, *, confirm: Callable[[str], bool] | None = None, mirror: str | None = None) -> list[Path]:
    """Fetch a MovieLens archive or a wiki's articles, unless they are cached, and return the files in order.

    Before a dump is fetched, `confirm` is asked a question that gives its size. `mirror` stands for the
    address of the folder that holds `ml-1m.zip` or `enwiki/`.
    """
    wiki = bool(re.fullmatch(r"[a-z0-9_]+wik[a-z]+", name))
    if not wiki and name not in MOVIELENS:
        raise InputError(f"cannot download {name!r}; give a wiki, such as enwiki, or one of {', '.join(MOVIELENS)}")
    mirror = (mirror or (_WIKIMEDIA if wiki else _GROUPLENS)).rstrip("/")
    if not mirror.startswith(("https://", "http://")):
        raise InputError(f"mirror is {mirror!r}; give an address that starts with https://")
    folder = cache_folder() / "downloads" / name
    listing = folder / "files.json"
    remotes = [Remote(**entry) for entry in json.loads(listing.read_bytes())] if listing.exists() else []
    if remotes and not _missing(remotes, folder):
        return [folder / remote.name for remote in remotes]

    try:
        remotes = _dump(mirror, name, begun=remotes) if wiki else _archive(mirror, name)
    except (ValueError, LookupError, TypeError, AttributeError):
        raise NearkinError(f"{mirror} does not list {name} in the published layout; use another mirror") from None
    folder.mkdir(parents=True, exist_ok=True)
    missing = _missing(remotes, folder)
    size = sum(remote.size - _size(folder / f"{remote.name}.partial") for remote in missing)
    notice = f"{name} has {decimal(size)} to fetch, in {counted(len(missing), 'file')}, into {folder}"
    if size > shutil.disk_usage(folder).free:
        raise NearkinError(f"{notice}, which lacks the room; set NEARKIN_CACHE to a folder on a larger disk")
    if not (wiki and confirm):
        log.info("%s", notice)
    elif not confirm(f"{notice}. Go on?"):
        raise NearkinError(f"{name} was not fetched; answer yes to fetch it")
    with replacing(listing) as draft:
        draft.write_text(json.dumps([asdict(remote) for remote in remotes], indent=1))
    for remote in missing:
        fetch(mirror, remote, folder / remote.name)
    return [folder / remote.name for remote in remotes]


def _size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0


def _missing(remotes: list[Remote], folder: Path) -> list[Remote]:
    return [remote for remote in remotes if _size(folder / remote.name) != remote.size]


def _archive(mirror: str, name: str) -> list[Remote]:
    """Beside each archive is its MD5, in either BSD's or GNU's notation."""
    digest = re.findall(r"\b[0-9a-fA-F]{32}\b", read_text(f"{mirror}/{name}.zip.md5"))[0]
    return [Remote(f"{name}.zip", read_size(f"{mirror}/{name}.zip"), "md5", digest)]


def _dump(mirror: str, wiki: str, begun: list[Remote]) -> list[Remote]:
    """The parts of the dump that was begun, if it is still published, or else of the newest finished one."""
    if mirror == _WIKIMEDIA and not os.environ.get("NEARKIN_CONTACT"):
        log.warning("Wikimedia asks downloaders for a contact: set NEARKIN_CONTACT to your email address")
    dates = set(re.findall(r'href="(?:[^"]*/)?(\d{8})/?"', read_text(f"{mirror}/{wiki}/")))
    begun_dates = {remote.address.split("/")[1] for remote in begun}
    for date in sorted(dates, key=lambda date: (date in begun_dates, date), reverse=True):
        try:
            status = json.loads(read_text(f"{mirror}/{wiki}/{date}/dumpstatus.json"))
        except MissingError:
            continue
        job = status["jobs"].get("articlesmultistreamdump", {})
        if job.get("status") != "done":
            continue
        pattern = rf"{wiki}-{date}-pages-articles-multistream\d*\.xml(-p\d+p\d+)?\.bz2"
        names = [name for name in job["files"] if re.fullmatch(pattern, name)]
        names.sort(key=lambda name: [int(number) for number in re.findall(r"\d+", name)])
        if names:
            facts = job["files"]
            return [Remote(f"{wiki}/{date}/{n}", int(facts[n]["size"]), "sha1", facts[n]["sha1"]) for n in names]
    raise NearkinError(f"{mirror}/{wiki}/ has no finished dump of articles; try later, or use another mirror")
