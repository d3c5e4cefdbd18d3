"""Every source, whatever its format, as one thing: named columns that come in batches."""

from nearkin.readers.tables.opening import open_table
from nearkin.readers.tables.table import LINE, Format, Table

__all__ = ["LINE", "Format", "Table", "open_table"]
