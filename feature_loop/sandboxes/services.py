"""What `services` in ralph.yaml means, whichever kind of sandbox runs them."""

import shlex
from collections.abc import Mapping

from feature_loop.config import CONFIG_FILE, ServiceConfig
from feature_loop.errors import Trouble
from feature_loop.text import clip, one_line, printable

Services = Mapping[str, ServiceConfig]

READY_SECONDS = 180  # from a service's start; pulling its image does not count
LOG_LINES = 20  # of a service's log, in a message


class ServiceFailed(Trouble):
    """A service did not start. No code of a feature's has run by then, so none is to blame."""

    def __init__(self, name: str, how: str, log: str = "") -> None:
        """`how` goes on from the service's name, as in "exited with 1"."""
        headline = f"The service `{name}` did not start: it {how}. Correct `services.{name}` in {CONFIG_FILE}."
        super().__init__(f"{headline}{_quoted_log(log)}", headline)


def _quoted_log(log: str) -> str:
    """Return the end of a service's log as the last part of a message, or nothing if it is empty."""
    end = "\n".join(log.strip().splitlines()[-LOG_LINES:])
    return f" The end of its log:\n\n{clip(printable(end), 4000)}" if end else ""


def describe_loss(name: str, how: str, log: str) -> str:
    """Say that a service has ended in mid-work. `how` is as for `ServiceFailed`."""
    last_line = one_line(log.strip().rpartition("\n")[2], 200).rstrip(".")
    return f"The service `{name}` {how}." + (f" Its log ends: {last_line}." if last_line else "")


def killed_for_memory(limit: str) -> str:
    """Say how a service ended that used too much memory."""
    return f"was killed for using more than `sandbox.memory`, {limit}"


def arguments(service: ServiceConfig) -> list[str] | None:
    """Return what replaces the image's CMD, or None to keep it. As in Compose, text is split and no shell reads it."""
    if isinstance(service.command, str):
        return shlex.split(service.command)
    return list(service.command) if service.command else None


def variables(service: ServiceConfig) -> dict[str, str]:
    """Return a service's variables as text, with `true` and `false` spelt as in YAML."""
    return {name: str(value).lower() if isinstance(value, bool) else str(value) for name, value in service.env.items()}


def ready_command(ready: str) -> list[str]:
    """Return the command that asks a service, in its own container, whether it is ready."""
    # PostgreSQL's image first runs a passing server on the unix socket alone, which must not count.
    return ["sh", "-ec", f'export PGHOST="${{PGHOST:-127.0.0.1}}"\n{ready}']
