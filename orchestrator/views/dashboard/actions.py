"""What the keys do to a row. Each acts on the row as it was shown, so one that has moved on since is refused."""

import asyncio
import threading
from collections.abc import Callable
from functools import partial

from textual.app import App

from feature_loop.errors import RalphError
from feature_loop.paths import LOGS
from feature_loop.project.project import Project
from feature_loop.store import lifecycle
from feature_loop.store.journal import TRANSCRIPT
from feature_loop.text import command, one_line
from orchestrator import decisions, questions
from orchestrator.board.causes import Verb
from orchestrator.board.loops import LoopRow
from orchestrator.board.rows import Row
from orchestrator.views.dashboard.dialogs import Confirm, Interview
from orchestrator.views.dashboard.pager import Pager
from orchestrator.views.dashboard.reader import Listed
from orchestrator.views.show import Passage, read_change

_TRANSCRIPT_BYTES = 512 << 10
_TRANSCRIPT_STYLES = {"→ ": "cyan", "← ": "dim", "! ": "yellow"}


class Actions:
    """Carries out the keys' verbs. git and locks take time, so they are left to threads."""

    def __init__(self, app: App[int], project: Project, say: Callable[[str, str], None]) -> None:
        self._app, self._project, self._say = app, project, say

    async def perform(self, verb: Verb, listed: Listed) -> None:
        try:
            if verb == "logs":
                await self._log(listed)
            elif verb == "stop":
                await self._stop(listed)
            elif isinstance(listed.source, Row):
                row = listed.source
                if verb == "answer":
                    await self._answer(row)
                elif verb == "reject":
                    await self._reject(row)
                elif verb == "resume":
                    await self._decide(row, partial(decisions.resume, self._project, row))
                else:
                    await self._review(row, asking=verb == "approve")
        except (RalphError, OSError) as error:
            self._say(str(error), "red")

    async def _review(self, row: Row, asking: bool) -> None:
        change = await asyncio.to_thread(read_change, self._project, row)
        if not change.commit:
            raise RalphError(f"{row.id} has no branch, so there is nothing to show.")
        name, at = one_line(row.id), change.commit[:12]
        question = self._approval_question(row, f"{name} at {at}") if "approve" in row.actions else ""
        # What the person is asked about comes first here, where only the top is in sight.
        passages = sorted(change.passages, key=lambda passage: not passage.for_you)
        pager = Pager(f"{name} at {at}", passages, question=question, asking=asking, may_reject="reject" in row.actions)
        verb = await self._app.push_screen_wait(pager)
        if verb == "approve":
            await self._decide(row, partial(decisions.approve, self._project, row, change.commit))
        elif verb == "reject":
            await self._reject(row)

    def _approval_question(self, row: Row, subject: str) -> str:
        if row.record.cause == "analysis":
            return f"Approve the analysis of {subject}, despite its concerns?"
        if row.record.cause == "held_back":
            return f"Allow the held-back files of {subject} to land?"
        if row.record.cause == "audit":
            return f"Accept the findings for {subject}?"
        return f"Approve the merge of {subject} into {one_line(self._project.base)}?"

    async def _reject(self, row: Row) -> None:
        async def submit(answers: list[str]) -> str | None:
            return await self._try(row, partial(decisions.reject, self._project, row, answers[0]))

        asked = [questions.Asked("What must change? The agent gets your words.")]
        await self._app.push_screen_wait(Interview(f"Send {one_line(row.id)} back", asked, submit))

    async def _answer(self, row: Row) -> None:
        asked = await asyncio.to_thread(questions.open_questions, self._project, row)

        async def submit(answers: list[str]) -> str | None:
            text = questions.compose(asked, answers)
            return await self._try(row, partial(decisions.answer, self._project, row, text))

        await self._app.push_screen_wait(Interview(f"{one_line(row.id)} asks", asked, submit))

    async def _log(self, row: Listed) -> None:
        if not (path := self._project.root / LOGS / row.id / TRANSCRIPT).exists():
            raise RalphError(f"The agent of {row.id} has said nothing yet.")
        with path.open("rb") as file:
            start = file.seek(max(0, file.seek(0, 2) - _TRANSCRIPT_BYTES))
            text = file.read(_TRANSCRIPT_BYTES).decode(errors="replace")
        text = f"! This is only the end. For all of it: {command('logs', row.id)}\n{text}" if start else text
        passages = [Passage(text, _TRANSCRIPT_STYLES)]
        await self._app.push_screen_wait(Pager(f"Transcript of {one_line(row.id)}", passages, at_end=True))

    async def _stop(self, row: Listed) -> None:
        if not await self._app.push_screen_wait(Confirm(f"Stop {one_line(row.id)}? Its work is kept.", "stop")):
            return
        self._say(f"Stopping {row.id}…", "yellow")
        if isinstance(row.source, LoopRow):
            # Nothing may wait for this: the loop's process may itself be waiting for the dashboard to close.
            threading.Thread(target=decisions.stop_loop, args=[row.source.record], daemon=True).start()
        else:
            stopped = await asyncio.to_thread(decisions.stop_feature, self._project, row.id)
            self._say(f"Stopped {row.id}. Its work is kept." if stopped else f"{row.id} is not running.", "green")

    async def _try(self, row: Row, decision: Callable[[], str]) -> str | None:
        try:
            await self._decide(row, decision)
        except (RalphError, OSError) as error:
            return str(error)
        return None

    async def _decide(self, row: Row, decision: Callable[[], str]) -> None:
        message = await asyncio.to_thread(decision)
        state = self._project.state.read()
        lifecycle.forget_the_dead(state)
        carry_on = "" if state.runner_for(row.id) else " To carry on: ralph orchestrator"
        self._say(one_line(message, 150) + carry_on, "green")
