"""Drives the dashboard through textual's pilot."""

import asyncio
import time

from feature_loop.config import load_config
from feature_loop.project.project import Project
from orchestrator.views.dashboard.app import Dashboard
from orchestrator.views.dashboard.reader import BoardReader
from tests.support.shop import PATIENCE_SECONDS


def project_at(root):
    return Project(str(root), load_config(root), "main")


class User:
    def __init__(self, pilot):
        self.pilot, self.app = pilot, pilot.app

    @property
    def screen(self):
        return "\n".join(strip.text for strip in self.app.screen._compositor.render_strips())

    def row(self, name):
        return " ".join(next(line for line in self.screen.splitlines() if line[2:].startswith(name)).split())

    async def press(self, *keys):
        for key in keys:
            await self._until(self._takes_keys, "it never took keys")
            await self.pilot.press(key)

    def _takes_keys(self):
        """The main screen ignores a verb until the last one's work is over."""
        busy = any(worker.group == "action" and not worker.is_finished for worker in self.app.workers)
        return len(self.app.screen_stack) > 1 or not busy

    async def sees(self, *texts):
        await self._until(lambda: all(text in " ".join(self.screen.split()) for text in texts), f"{texts} never showed")

    async def _until(self, condition, complaint):
        give_up = time.monotonic() + PATIENCE_SECONDS
        while not condition():
            assert time.monotonic() < give_up, f"{complaint}:\n{self.screen}"
            await asyncio.sleep(0.02)


def drive(project, story, names=None, size=(80, 24)):
    """Runs `story(user)`, and returns the dashboard's exit code."""
    app = Dashboard(project, BoardReader(project, names))

    async def run():
        async with app.run_test(size=size) as pilot:
            await story(User(pilot))

    asyncio.run(run())
    return app.return_value
