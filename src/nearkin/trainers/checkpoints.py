"""Checkpoints, so that a long fit that is killed goes on where it stopped, to the same result."""

import hashlib
import json
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from nearkin.files import replacing
from nearkin.parallel import LOCAL, Workers
from nearkin.progress import bar, log

INTERVAL = 30.0  # Seconds of work between two checkpoints.


@dataclass
class _Run:
    folder: Path
    key: str
    saved_at: float = field(default_factory=time.monotonic)
    files: list[Path] = field(default_factory=list)


_run: ContextVar[_Run | None] = ContextVar("checkpoints", default=None)


@contextmanager
def kept_in(folder: Path, *identity: Any) -> Iterator[None]:
    """Keep this block's checkpoints under a hash of `identity`, which must name the data and every setting."""
    named = json.dumps([version("nearkin"), *identity], default=repr)
    run = _Run(folder, hashlib.sha256(named.encode()).hexdigest()[:20])
    token = _run.set(run)
    try:
        yield
    finally:
        _run.reset(token)
    for file in folder.glob(f"*{run.key}*"):
        file.unlink()
    if folder.is_dir() and not any(folder.iterdir()):
        folder.rmdir()


def resumable(label: str, epochs: int, *state: list[Any], workers: Workers = LOCAL) -> Iterator[int]:
    """The epochs that are left, with a progress bar.

    `state` is lists of arrays, which the `workers` may hold, or None: all that one epoch hands to the next. They are
    saved between epochs and refilled on resuming, so an epoch must seed its random numbers with its own number.
    """
    run, done = _run.get(), 0
    if run is None:
        yield from bar(label, range(epochs))
        return
    run.files.append(file := run.folder / f"{run.key}-{len(run.files)}.npz")
    if file.exists():
        with np.load(file, allow_pickle=False) as saved:
            done = int(saved["done"])
            for at, arrays in enumerate(state):
                arrays[:] = (saved.get(f"{at}.{row}") for row in range(len(arrays)))
        log.info("%s: resuming after epoch %d of %d", label, done, epochs)
    for epoch in bar(label, range(done, epochs)):
        yield epoch
        if time.monotonic() - run.saved_at >= INTERVAL or (epoch == epochs - 1 and file.exists()):
            named = {
                f"{at}.{row}": it for at, arrays in enumerate(state) for row, it in enumerate(workers.fetch(arrays))
            }
            with replacing(file) as draft:
                np.savez(draft, done=epoch + 1, **{name: it for name, it in named.items() if it is not None})
            run.saved_at = time.monotonic()
