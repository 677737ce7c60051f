"""Any program as an agent: the prompt on stdin, the final message on stdout."""

from collections import deque
from collections.abc import Mapping, Sequence

from feature_loop.agents.base import Activity, History, Invocation, Outcome, Reader, Request, describe_exit
from feature_loop.config import AgentSettings
from feature_loop.errors import UsageError
from feature_loop.key_route import KeyRoute

TAIL_LIMIT = 256 * 1024  # characters


class CommandAgent:
    """Runs the program that `agent.command` names."""

    package: str | None = None
    reports_cost = False
    reports_tokens = False
    version_command: Sequence[str] | None = None

    def __init__(self, argv: Sequence[str]) -> None:
        if not argv:
            raise UsageError("The agent has no program to run. Set agent.command in ralph.yaml.")
        self._argv = tuple(argv)
        self.program = argv[0]
        self.install_hint = f"Install {self.program}, or correct agent.command in ralph.yaml."

    def check_settings(self, settings: AgentSettings) -> None:
        if settings.model or settings.models or settings.allowed_tools:
            raise UsageError(
                "The `command` agent cannot be given a model or tools by ralph. Put them in `agent.command`."
            )
        if settings.effort or settings.fallback_model:
            key = "effort" if settings.effort else "fallback_model"
            raise UsageError(
                f"The `command` agent cannot be given `agent.{key}` by ralph. Remove it from ralph.yaml, and put the "
                "program's own option in `agent.command`."
            )

    def history(self, contained: bool) -> History | None:
        return None

    def credentials(self, environ: Mapping[str, str], contained: bool = False) -> dict[str, str]:
        # There is no telling what an unknown program needs: the user lists it in `agent.credentials`.
        return {}

    def credential_files(self, environ: Mapping[str, str]) -> dict[str, str]:
        return {}

    def check_credentials(self, environ: Mapping[str, str], contained: bool) -> str | None:
        return None

    def api_hosts(self, environ: Mapping[str, str]) -> list[str]:
        return []

    def key_route(self, environ: Mapping[str, str]) -> KeyRoute | None:
        return None

    def invocation(self, request: Request) -> Invocation:
        return Invocation(self._argv, preamble=request.system_prompt or "")

    def reader(self) -> Reader:
        return CommandReader(self.program)


class CommandReader:
    """Takes the end of the output, where signals and questions are, as the final message."""

    finished = False  # plain text has no last event: only the exit tells
    conversation = None

    def __init__(self, program: str) -> None:
        self._program = program
        self._tail: deque[str] = deque()
        self._size = 0

    def feed(self, line: str) -> list[Activity]:
        if len(line) > TAIL_LIMIT:
            # The mark also keeps the end of a long line from passing for a signal.
            line = "…" + line[-(TAIL_LIMIT - 1) :]
        self._tail.append(line)
        self._size += len(line) + 1
        while self._size > TAIL_LIMIT and len(self._tail) > 1:
            self._size -= len(self._tail.popleft()) + 1
        return [Activity("text", line)] if line.strip() else []

    def outcome(self, exit_code: int | None, stderr: str) -> Outcome:
        return Outcome(
            # The first line keeps its indentation, which can make it code.
            final_message="\n".join(self._tail).lstrip("\n").rstrip(),
            error=None if exit_code == 0 else describe_exit(self._program, exit_code, stderr),
        )
