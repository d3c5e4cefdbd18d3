"""A tree of values as a folder: `model.json`, and beside it a subfolder of the arrays and tables that it names.

A save writes a new subfolder and then replaces `model.json`, so a reader meets the old tree or the new one.
"""

import json
import re
import secrets
import shutil
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from nearkin.errors import ModelError
from nearkin.files import StrPath, flush, replacing

FORMAT = 1
MANIFEST, LOCK = "model.json", ".lock"
SUBFOLDER = re.compile(r"data-[0-9a-f]{12}")


def _manifest(folder: Path) -> dict[str, Any]:
    manifest = json.loads((folder / MANIFEST).read_bytes())
    if manifest["format"] != "nearkin" or not SUBFOLDER.fullmatch(manifest["data"]):
        raise ValueError("another program wrote it")
    return manifest


def check_target(path: StrPath) -> None:
    """Refuse a place that holds anything but a model, or what a killed save left."""
    folder = Path(path)
    if not folder.exists() or (folder.is_dir() and all(it.name == LOCK or _is_leftover(it) for it in folder.iterdir())):
        return
    try:
        _manifest(folder)
    except (OSError, ValueError, LookupError, TypeError):
        raise ModelError(f"{path} exists and is not a nearkin model; choose another place, or remove it") from None


def _is_leftover(path: Path) -> bool:
    return bool(SUBFOLDER.fullmatch(path.name) or re.fullmatch(rf"\.draft-\w+-{MANIFEST}", path.name))


def _store(value: Any, name: str, folder: Path) -> Any:
    if is_dataclass(value):
        value = {field.name: getattr(value, field.name) for field in fields(value)}
    if isinstance(value, dict):
        return {key: _store(part, f"{name}.{key}".lstrip("."), folder) for key, part in value.items()}
    if isinstance(value, list | tuple):
        return [_store(part, f"{name}.{at}", folder) for at, part in enumerate(value)]
    if isinstance(value, np.ndarray):
        np.save(file := folder / f"{name}.npy", np.ascontiguousarray(value), allow_pickle=False)
    elif isinstance(value, pl.DataFrame):
        value.write_parquet(file := folder / f"{name}.parquet")
    else:
        return value.item() if isinstance(value, np.generic) else value
    flush(file)
    return {"file": file.name}


def write(tree: Any, path: StrPath) -> None:
    """Saves to one folder take turns, for each removes the subfolders that are not its own."""
    from filelock import FileLock

    check_target(path)
    folder = Path(path)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(folder / LOCK):
            _replace(tree, folder)
    except (OSError, pl.exceptions.PolarsError) as error:
        raise ModelError(f"cannot save to {path}: {error}; what was there is unchanged") from None


def _replace(tree: Any, folder: Path) -> None:
    data = folder / f"data-{secrets.token_hex(6)}"
    try:
        data.mkdir()
        manifest = {"format": "nearkin", "version": FORMAT, "data": data.name, "model": _store(tree, "", data)}
        with replacing(folder / MANIFEST) as draft:
            draft.write_text(json.dumps(manifest, indent=1), "utf-8")
    except BaseException:
        if not _is_current(data):
            shutil.rmtree(data, ignore_errors=True)
        raise
    for old in filter(_is_leftover, folder.iterdir()):
        if old.is_file():
            old.unlink(missing_ok=True)
        elif not _is_current(old):
            shutil.rmtree(old, ignore_errors=True)


def _is_current(data: Path) -> bool:
    manifest = data.parent / MANIFEST
    return manifest.is_file() and data.name in manifest.read_text("utf-8")


def _fetch(value: Any, folder: Path) -> Any:
    if isinstance(value, list):
        return [_fetch(part, folder) for part in value]
    if not isinstance(value, dict):
        return value
    if value.keys() != {"file"}:
        return {key: _fetch(part, folder) for key, part in value.items()}
    file = folder / Path(value["file"]).name
    if file.suffix == ".parquet":
        return pl.read_parquet(file.read_bytes())
    # Processes share the mapped pages. Copy-on-write keeps the array writable, as the kernels are compiled for.
    return np.asarray(np.load(file, mmap_mode="c", allow_pickle=False))


def read(path: StrPath) -> Any:
    """The tree that was written. A damaged folder raises whatever its damage leads to."""
    folder = Path(path)
    if not (folder / MANIFEST).is_file():
        raise ModelError(f"{path} is not a model, for it has no {MANIFEST}; make one with nearkin train")
    manifest = _manifest(folder)
    if manifest["version"] > FORMAT:
        raise ModelError(f"{path} has format {manifest['version']} and this nearkin reads {FORMAT}; upgrade nearkin")
    try:
        return _fetch(manifest["model"], folder / manifest["data"])
    except FileNotFoundError:
        if _is_current(folder / manifest["data"]):
            raise
        return read(path)  # A save has just replaced it.
