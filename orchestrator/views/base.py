"""What a run tells its view."""

from typing import Self

from feature_loop.errors import ExitCode
from feature_loop.events import Event
from orchestrator.board.rows import Row


class View:
    """Shows nothing. Each kind of view overrides what it needs."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        pass

    def event(self, event: Event) -> None:
        pass

    def update(self, rows: list[Row]) -> None:
        pass

    def finish(self, rows: list[Row], code: ExitCode) -> None:
        pass
