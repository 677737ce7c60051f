"""The merge queue: what stands between a finished branch and the base."""
