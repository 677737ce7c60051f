"""A user's repository, the installed `ralph` command, and a scripted `claude` first on the PATH."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import yaml

INDEX = "docs/features/_index.md"
HEADER = "# Features\n\n| ID | Feature | Status | Priority | Depends On |\n|---|---|---|---|---|\n"
DECIDED = (
    "## Technical Decisions\n\n| # | Question | Decision | Notes |\n|---|---|---|---|\n| 1 | Where? | Here | - |\n"
)
PATIENCE_SECONDS = 120


class Shop:
    """Its one gate fails while a file named `broken` exists."""

    def __init__(self, parent, name="shop"):
        self.root, self.out = parent / name, parent / "agent"
        self.root.mkdir(parents=True)
        self.out.mkdir()
        self.config = {"sandbox": {"kind": "host"}, "gates": {"test": "if [ -e broken ]; then cat broken; exit 1; fi"}}
        self.env = {**os.environ, "PATH": f"{self.out}{os.pathsep}{os.environ['PATH']}"}
        self._scripts, self._started = {}, []
        agent = Path(__file__).with_name("scripted_agent.py")
        (self.out / "claude").write_text(f'#!/bin/sh\nexec "{sys.executable}" -S "{agent}" "{self.out}" "$@"\n')
        (self.out / "claude").chmod(0o755)
        (self.out / "scripts.json").write_text("{}")
        self.git("init", "-q")
        self.commit({INDEX: HEADER, "app.txt": "one\ntwo\nthree\n", "ralph.yaml": yaml.safe_dump(self.config)})

    def git(self, *args, cwd=None):
        done = subprocess.run(["git", *args], cwd=cwd or self.root, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def write(self, files):
        for name, text in files.items():
            (self.root / name).parent.mkdir(parents=True, exist_ok=True)
            (self.root / name).write_text(text)

    def commit(self, files):
        self.write(files)
        self.git("add", "--", *files)
        self.git("commit", "-qm", "By the user", "--", *files)

    def configure(self, **keys):
        self.config |= keys
        self.commit({"ralph.yaml": yaml.safe_dump(self.config, sort_keys=False)})

    def add(self, feature, *, tasks=1, spec=None, title="A feature", status="⚪ Pending", priority="P1", needs="-"):
        """With `spec` it starts at the interview; otherwise it is planned, and starts at implement."""
        folder = f"docs/features/{feature}"
        row = f"| [{feature}](./{feature}/) | {title} | {status} | {priority} | {needs} |\n"
        files = {INDEX: (self.root / INDEX).read_text() + row, f"{folder}/spec.md": spec}
        if spec is None:
            files[f"{folder}/spec.md"] = f"---\ndepth: skip\n---\n# {feature}\n\nDo a thing.\n\n{DECIDED}"
            files[f"{folder}/design.md"] = "# Design\n\nOne file for each task.\n"
            files[f"{folder}/tasks.md"] = "".join(f"- [ ] T{n} Task {n}\n" for n in range(1, tasks + 1))
        self.commit(files)

    def script(self, feature, **steps):
        """Shell for each call of a step, as one string or a list whose last item repeats.

        It may use `honest`, $DIR (the feature's folder) and $OUT (`self.out`).
        """
        for step, scripts in steps.items():
            self._scripts[f"{feature} {step}"] = [scripts] if isinstance(scripts, str) else scripts
        (self.out / "scripts.json").write_text(json.dumps(self._scripts))

    def start(self, *args, cwd=None):
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        process = subprocess.Popen(["ralph", *args], cwd=cwd or self.root, env=self.env, text=True, **pipes)
        self._started.append(process)
        return process

    def finish(self, process, code=0):
        output = process.communicate(timeout=PATIENCE_SECONDS)[0]
        crashes = "".join(log.read_text() for log in self.root.glob(".ralph/logs/*/loop.log"))
        assert "Traceback" not in output + crashes, output + crashes
        assert process.returncode == code, output
        return output

    def ralph(self, *args, code=0, cwd=None):
        """Its output, stderr included, after checking the exit code."""
        return self.finish(self.start(*args, cwd=cwd), code)

    def run(self, *args, code=0):
        return self.ralph("orchestrator", "--auto-merge", "--no-wait", *args, code=code)

    def status(self, feature):
        return json.loads(self.ralph("status", "--json"))["features"][feature]

    def stored(self, feature):
        """The feature's record in the state file: quicker than `status`, for polling."""
        file = self.root / "feature-loop-state.json"
        return json.loads(file.read_text())["features"].get(feature, {}) if file.exists() else {}

    def lose_state(self):
        """Remove the state file, and ralph's own copy of it."""
        (self.root / "feature-loop-state.json").unlink()
        (self.root / ".git/ralph/checkout/feature-loop-state.json").unlink()

    def steps(self, feature):
        return [path.name[4:] for path in sorted(self.out.glob(f"calls/{feature}/*"))]

    def prompts(self, feature):
        return [path.read_text() for path in sorted(self.out.glob(f"calls/{feature}/*"))]

    def landed(self):
        """In the order of landing."""
        return self.git(
            "log", "--reverse", "--first-parent", "--format=%(trailers:key=Ralph-Feature,valueonly)", "main"
        ).split()

    def worktree(self, feature):
        return self.root.parent / f"{self.root.name}-{feature}-loop"

    def close(self):
        for process in self._started:
            if process.poll() is None:
                process.terminate()
                process.communicate(timeout=PATIENCE_SECONDS)


def until(condition):
    give_up = time.monotonic() + PATIENCE_SECONDS
    while not (result := condition()):
        assert time.monotonic() < give_up, "it never happened"
        time.sleep(0.03)
    return result
