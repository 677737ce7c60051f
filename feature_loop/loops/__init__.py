"""Free-standing loops: work that is no feature, on the same engine, sandboxes and gates."""
