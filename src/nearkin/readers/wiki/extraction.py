"""From dumps to records. Each piece's findings are saved as it ends, so that a second run can resume."""

import gzip
import hashlib
import json
import shutil
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass
from pathlib import Path

from nearkin.errors import InputError
from nearkin.files import StrPath, flush, replacing
from nearkin.parallel import Workers
from nearkin.progress import bar, log
from nearkin.readers.wiki.dump import Piece, pieces
from nearkin.readers.wiki.pages import pages
from nearkin.readers.wiki.processes import map_processes
from nearkin.readers.wiki.redirects import following
from nearkin.readers.wiki.wikitext import Infobox, redirect


@dataclass(frozen=True)
class Summary:
    """How many pages were read, how many became records, and how many were redirects among the articles."""

    pages: int
    records: int
    redirects: int


@dataclass
class _Tally:
    """What a piece held. The records and redirects themselves are lines of the files with these suffixes."""

    pages: int = 0
    infoboxes: int = 0
    namesakes: int = 0  # Records from a template called `NAME` alone, used if none is called `Infobox NAME`.
    redirects: int = 0
    damage: str = ""


def extract(
    dumps: Sequence[StrPath], output: StrPath, *, infobox: str = "book", workers: Workers | None = None
) -> Summary:
    """Write a line of JSON for each article that uses the infobox. `workers` must share the file system."""
    target, finder = Path(output).resolve(), Infobox(infobox)
    paths = {Path(dump).resolve(): Path(dump) for dump in dumps}
    if (target.exists() and not target.is_file()) or target in paths:
        raise InputError(f"{output} is a folder, a device or one of the dumps; give the name of a file to write")
    work = [piece for path in paths.values() for piece in pieces(path)]
    if not work:
        raise InputError("no dump was given; name one or more MediaWiki exports, not only their indexes")
    folder, draft = Path(f"{target}.pieces.partial"), Path(f"{target}.partial")
    folder.mkdir(parents=True, exist_ok=True)

    stems = {piece: folder / _key(piece, infobox) for piece in work}
    damaged = _scan_all(stems, finder, workers)
    read = [stems[piece] for piece in (work[: work.index(damaged) + 1] if damaged else work)]
    summary = _join(read, draft, compress=target.suffix == ".gz")
    if damaged:
        raise InputError(
            f"{_tally(stems[damaged]).damage}; the {summary.records:,} records before it are in "
            f"{output}.partial: fetch the dump again and rerun"
        )
    flush(draft)
    draft.replace(target)
    shutil.rmtree(folder, ignore_errors=True)
    if not summary.records:
        log.warning("no article uses the infobox %r; give the name that this wiki has for it", infobox)
    return summary


def _key(piece: Piece, infobox: str) -> str:
    """A name that changes with anything that would change the findings."""
    status = piece.path.stat()
    facts = (piece.path, status.st_size, status.st_mtime_ns, piece.start, piece.stop, infobox)
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:24]


def _tally(stem: Path) -> _Tally:
    return _Tally(**json.loads(stem.read_bytes()))


def _scan_all(stems: dict[Piece, Path], finder: Infobox, workers: Workers | None) -> Piece | None:
    """Scan the pieces that are not yet done, up to the first that is damaged, and return that one."""
    jobs = [(piece, stem) for piece, stem in stems.items() if not stem.exists() or _tally(stem).damage]
    if len(jobs) < len(stems):
        log.info("resuming: %d of %d pieces are done", len(stems) - len(jobs), len(stems))
    results = (map_processes if workers is None else workers.map)(_scan, jobs, finder)
    with bar("reading", total=sum(piece.stop - piece.start for piece, _ in jobs), unit="B") as progress:
        for (piece, _), whole in zip(jobs, results, strict=True):
            if not whole:
                return piece
            progress.update(piece.stop - piece.start)
    return None


def _scan(piece: Piece, stem: Path, finder: Infobox) -> bool:
    """Save a piece's findings, its tally last, and say whether it was whole."""
    tally = _Tally()
    with ExitStack() as stack:
        infoboxes, namesakes, redirects = (
            stack.enter_context(stack.enter_context(replacing(f"{stem}.{kind}")).open("w", encoding="utf-8"))
            for kind in ("infoboxes", "namesakes", "redirects")
        )
        try:
            for page in pages(piece):
                tally.pages += 1
                if not page.article:
                    continue
                if target := redirect(page):
                    tally.redirects += 1
                    redirects.write(f"{page.title}\t{target}\n")
                elif found := finder.record(page):
                    prefixed, record = found
                    tally.infoboxes += prefixed
                    tally.namesakes += not prefixed
                    (infoboxes if prefixed else namesakes).write(json.dumps(record) + "\n")
        except InputError as error:
            tally.damage = str(error)
    with replacing(stem) as draft:
        draft.write_text(json.dumps(asdict(tally)))
    return not tally.damage


def _join(stems: list[Path], draft: Path, compress: bool) -> Summary:
    """Write the pieces' records in order, with their links led through the redirects of the whole dump."""

    def lines(kind: str) -> Iterator[str]:
        for stem in bar(f"joining {kind}", stems):
            with Path(f"{stem}.{kind}").open(encoding="utf-8") as file:
                yield from file

    tallies = [_tally(stem) for stem in stems]
    kind = "infoboxes" if any(tally.infoboxes for tally in tallies) else "namesakes"
    redirects = (line[:-1].partition("\t")[::2] for line in lines("redirects"))
    with following(redirects) as follow, gzip.open(draft, "wb") if compress else draft.open("wb") as file:
        for line in lines(kind):
            title, fields, links, *rest = json.loads(line)
            file.write(json.dumps([title, fields, list(map(follow, links)), *rest]).encode() + b"\n")
    return Summary(*(sum(getattr(tally, name) for tally in tallies) for name in ("pages", kind, "redirects")))
