"""Sandboxes as pods. The cluster does the placing, and shares no disk with the host."""
