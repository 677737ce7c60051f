"""The demo's agent. It is no model: it replays data/script/, through the same interface as any `command` agent.

It runs as a plain script in the feature's worktree, so it imports only the standard library.
"""

import os
import shutil
import subprocess
import sys
import time
import tomllib
from pathlib import Path
from typing import Any

SCRIPTS = Path(__file__).parent / "data" / "script"
ACTIVITY = Path("../tally/activity.md")  # from a worktree
PAUSE_SECONDS = 0.15  # after each remark, so that a person can follow the dashboard
PATIENCE_SECONDS = 60  # for another feature, which a person may have stopped
NO_USER_CONFIG = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}

# By step: a file of the script, and where in the feature's folder it goes.
DOCUMENTS = {
    "analysis": {"analysis.md": "analysis.md"},
    "plan": {"design.md": "design.md", "tasks.md": "tasks.md"},
    "wrapup": {"wrap_up.md": "context/wrap_up.md"},
}


def main() -> None:
    """Play the script's parts for the feature and steps that ralph names in the environment."""
    sys.stdin.read()
    feature = os.environ["RALPH_FEATURE"]
    file = SCRIPTS / feature / "script.toml"
    parts = tomllib.loads(file.read_text("utf-8")) if file.exists() else {}
    warnings = "none"
    for step in os.environ["RALPH_STEPS"].split():
        if step not in parts:
            sys.exit(
                f"The demo's agent is scripted, and has no `{step}` for {feature}. Set a real agent in ralph.yaml."
            )
        _play(file.parent, step, parts[step])
        warnings = parts[step].get("warning", warnings)
    print(f"\nWarnings: {warnings}\n\n<phase>IMPLEMENT_COMPLETE</phase>")


def _play(script: Path, step: str, part: dict[str, Any]) -> None:
    folder = Path(os.environ["RALPH_FEATURE_DIR"])
    for remark in part["remarks"]:
        print(f"[scripted] {remark}", flush=True)
        time.sleep(PAUSE_SECONDS)
    if "after" in part:
        _wait_for(part["after"])
    if "commit" in part:
        _build(script / step, folder, part["commit"], run_tests=part.get("run_tests", True))
    else:
        _write_documents(script, step, folder)
    print(f"[scripted] {part['result']}", flush=True)


def copy_tree(source: Path, target: Path) -> None:
    """Copy a folder's files without their modes or bytecode, since an installed package may be read-only."""
    for file in source.rglob("*"):
        name = file.relative_to(source)
        if file.is_file() and "__pycache__" not in name.parts:
            _copy(file, target / name)


def _wait_for(news: str) -> None:
    """Wait until the run's activity has these words, so that the story keeps its order on a busy machine."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while news not in ACTIVITY.read_text("utf-8") and time.monotonic() < deadline:
        time.sleep(0.1)


def _write_documents(script: Path, step: str, folder: Path) -> None:
    if step == "interview":
        with (folder / "spec.md").open("ab") as spec:
            spec.write(b"\n" + (script / "decisions.md").read_bytes())
    for source, target in DOCUMENTS.get(step, {}).items():
        _copy(script / source, folder / target)


def _build(code: Path, folder: Path, message: str, run_tests: bool) -> None:
    """Copy in the step's code, tick every task, and commit."""
    copy_tree(code, Path())
    if run_tests:
        subprocess.run(["sh", "test.sh"], check=True, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    tasks = folder / "tasks.md"
    tasks.write_bytes(tasks.read_bytes().replace(b"- [ ]", b"- [x]"))
    subprocess.run(["git", "add", "--all"], check=True, env=os.environ | NO_USER_CONFIG)
    subprocess.run(["git", "commit", "-q", "--allow-empty", "-m", message], check=True, env=os.environ | NO_USER_CONFIG)


def _copy(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(source, target)


if __name__ == "__main__":
    main()
