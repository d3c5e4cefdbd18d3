"""Refusing at the start a job that would run out of memory."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import polars as pl
import psutil

from nearkin.data import Dataset, Source
from nearkin.errors import NearkinError
from nearkin.trainers import Trainer

PAIR = 32  # Bytes: both directions' columns, values and weights, and the sort between them.
LINE = 60  # Bytes in a long line of a log, so that a count of rows errs low.
TABLES = 3  # Copies of the vectors: the model's, the neighbours' and one at work.
CGROUP_LIMIT = Path("/sys/fs/cgroup/memory.max")


def available() -> int:
    """The bytes that this process can still take, within its container's limit if it has one."""
    free = psutil.virtual_memory().available
    limit = CGROUP_LIMIT.read_text().strip() if CGROUP_LIMIT.exists() else ""
    return min(free, int(limit) - psutil.Process().memory_info().rss) if limit.isdigit() else free


def estimate(data: Source, dim: int) -> int:
    """The bytes that a fit of this width still needs on this machine, where a cluster's pairs need none."""
    needed = (len(data.users) + len(data.items)) * dim * 4 * TABLES
    if isinstance(data, Dataset):  # Once the graph is built, only its weights are to come.
        needed += len(data) * (8 if "graph" in vars(data) else PAIR + 12 * (data.log.time is not None))
    return needed


def check(data: Source, trainer: Trainer) -> None:
    _refuse(estimate(data, getattr(trainer, "dim", 1) or 64))


def check_files(files: Iterable[Path]) -> None:
    """Before a log is read. A Parquet file says how many rows it has; others are taken to have long lines."""

    def rows(file: Path) -> int:
        with suppress(pl.exceptions.PolarsError):  # The reader has more to say about a broken file.
            if file.suffix == ".parquet":
                return pl.scan_parquet(file, glob=False).select(pl.len()).collect().item()
        return file.stat().st_size // LINE

    _refuse(sum(map(rows, files)) * (8 + PAIR))


def _refuse(needed: int) -> None:
    if needed > (free := available()):
        raise NearkinError(
            f"training needs about {needed / 1e9:,.1f} GB of memory and {free / 1e9:,.1f} GB is free; "
            "use fewer rows, a smaller --set dim=N, or --cluster"
        )
