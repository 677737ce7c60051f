"""`ralph init` and `ralph doctor`."""
