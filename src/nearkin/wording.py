"""Counts and lists, as notices and errors give them."""

from collections.abc import Sequence
from typing import SupportsInt


def counted(count: SupportsInt, noun: str) -> str:
    return f"{int(count):,} {noun}{'' if count == 1 else 's'}"


def listed(names: Sequence[object], most: int = 12) -> str:
    return ", ".join(f"{name!r:.40}" for name in names[:most]) + (", ..." if len(names) > most else "")
