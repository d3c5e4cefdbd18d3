"""Files, folders and frames in; datasets out. Nothing is imported here, so that `wiki` runs without Polars."""
