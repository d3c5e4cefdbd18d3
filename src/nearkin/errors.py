"""The errors that a user can mend. Each gives the bad value and the next step, in one line."""

import importlib
from collections.abc import Sequence
from types import ModuleType


class NearkinError(Exception):
    """The base of every error that is not a bug."""


class InputError(NearkinError, ValueError):
    """A file, a value or an option that cannot be used."""


class ModelError(NearkinError):
    """A model folder that cannot be opened or written."""


class UnknownIdError(NearkinError, LookupError):
    """An id or title that names nothing, or more than one thing. `matches` are the nearest."""

    def __init__(self, message: str, matches: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.matches = list(matches)


def check_choice(option: str, value: object, choices: Sequence[str]) -> None:
    """Refuse a value that is neither None nor one of the choices."""
    if value is not None and value not in choices:
        raise InputError(f"{option} cannot be {value!r} here; give {' or '.join(map(repr, choices))}")


def require(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError:
        raise NearkinError(
            f"this needs the '{extra}' extra: in nearkin's checkout, run pip install '.[{extra}]'"
        ) from None
