"""Failures that a user can act on. Each message gives the cause and the cure."""

from enum import IntEnum


class ExitCode(IntEnum):
    OK = 0
    FAILED = 1
    WAITING = 2
    NEEDS_PERSON = 3
    USAGE = 64
    INTERRUPTED = 130


class RalphError(Exception):
    """A failure that is shown as its message alone, without a traceback."""

    exit_code = ExitCode.FAILED

    def __init__(self, message: object = "", headline: str | None = None) -> None:
        """Give a `headline` if the message goes on to quote a command's output."""
        super().__init__(message)
        self.headline = headline or str(message).partition("\n")[0]


class UsageError(RalphError):
    """Bad usage, config or backlog, or a missing prerequisite."""

    exit_code = ExitCode.USAGE


class Trouble(RalphError):
    """A failure that is no feature's doing, and that each would meet. It stops the run, and pauses nothing."""


class MissingPrerequisite(UsageError, Trouble):
    """Something that every feature needs is missing or wrong."""


class GitError(RalphError):
    """A git command failed."""


class Stopped(Exception):
    """The process was asked to stop, and has saved its work."""
