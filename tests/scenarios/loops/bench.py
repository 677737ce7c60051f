"""A shop whose `claude` is agent.sh, and whose loops run in this process, which spares each the start-up."""

import contextlib
import io
import json
import shutil
import sys
from pathlib import Path
from unittest.mock import patch

from orchestrator import cli
from tests.support.shop import Shop

HEADER = "| # | Step | Status | Deps | Notes |\n|---|---|---|---|---|\n"


def plan(*steps):
    """Each step is a number, or a number and its deps."""
    rows = (step.partition(" ") for step in steps)
    return HEADER + "".join(f"| {number} | Part {number} | ⏳ | {deps or '-'} | |\n" for number, _, deps in rows)


class Bench(Shop):
    def __init__(self, parent):
        super().__init__(parent, "my shop")
        shutil.copy(Path(__file__).with_name("agent.sh"), self.out / "claude")
        (self.out / "claude").chmod(0o755)
        (self.out / "steps").touch()
        self.agent(loop="build; status COMPLETE", review="clean", check="clean", fix="build; status COMPLETE")
        self.agent(reflect="echo '## Learnings'; echo '- Run make with -j1'")

    def agent(self, **steps):
        """Shell for each call of a step, as one string or a list whose last item repeats."""
        for step, scripts in steps.items():
            *first, last = [scripts] if isinstance(scripts, str) else scripts
            for number, script in enumerate(first, self.calls.count(step) + 1):
                (self.out / f"{step}.{number}").write_text(script)
            (self.out / step).write_text(last)

    def plans(self, *steps):
        (self.out / "plan.md").write_text(plan(*steps))
        self.agent(plan='cp "$OUT/plan.md" task_plan.md', loop="build; mark ✅; status IN_PROGRESS")

    def cli(self, *args, code=0, cwd=None):
        output = io.StringIO()
        with (
            contextlib.chdir(cwd or self.root),
            contextlib.redirect_stdout(output),
            contextlib.redirect_stderr(output),
            patch.object(sys, "argv", ["ralph", *args]),
            patch.dict("os.environ", self.env),
        ):
            assert cli.main() == code, output.getvalue()
        return output.getvalue()

    def result(self, *args, code=0, cwd=None):
        return json.loads(self.cli(*args, "--json", code=code, cwd=cwd).splitlines()[-1])

    def iterate(self, *args, code=0, cwd=None):
        return self.result("loop", "iterate", "-p", "Mend it", *args, code=code, cwd=cwd)

    @property
    def calls(self):
        return (self.out / "steps").read_text().split()

    def prompt(self, step, number=1):
        return (self.out / f"prompt.{step}.{number}").read_text()

    def read(self, name):
        return (self.root / name).read_text()

    def file_of(self, result, name="loop_state.json"):
        return self.root / ".ralph/loops" / result["loop_id"] / name
