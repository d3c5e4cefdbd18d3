"""Public data, fetched into the cache."""

from nearkin.download.sources import download

__all__ = ["download"]
