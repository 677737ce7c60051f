"""One feature's way through the eight phases, or one free-standing loop."""

import atexit
import gc

# ralph starts many short processes. By default, each spends a third of its start and exit looking for garbage among
# the modules, where there is none.
gc.set_threshold(50_000)
atexit.register(gc.freeze)
