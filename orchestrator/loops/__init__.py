"""The command line's side of the free-standing loops."""
