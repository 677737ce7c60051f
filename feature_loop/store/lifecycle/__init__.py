"""A feature's life. This package alone changes a status.

    pending --start--> running --complete--> complete
       ^                  |
       |                 park
       |                  v
       +------------- parked, with a cause: waiting, needs_input, paused, max_iterations or stopped

A parked feature has no process. A person, the merge queue, the forge or a new run moves it on.

Each transition is a function on the state, with no I/O, and is called inside one `StateFile.edit()`. It first checks
where it starts from. If the feature is elsewhere it raises `MovedOn`, and so nothing is written.
"""

from feature_loop.store.lifecycle.halts import *  # noqa: F403
from feature_loop.store.lifecycle.landing import *  # noqa: F403
from feature_loop.store.lifecycle.people import *  # noqa: F403
from feature_loop.store.lifecycle.running import *  # noqa: F403
