"""The team's package index and the scripted model, on the private engine's host.

Run as a program, with a folder. There it writes a line of `heard.jsonl` for each request to the model.
"""

import contextlib
import json
import py_compile
import re
import shlex
import sys
import threading
import time
import zipfile
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from feature_loop.sandboxes.key_proxy import DUMMY
from tests.scenarios.monorepo.sample import COUPON, FEATURES, PACKAGES
from tests.support.company import GATEWAY, serving
from tests.support.model_server import ModelServer, ToolCall, bash
from tests.support.shop import DECIDED

MODEL_PORT, INDEX_PORT = 18081, 18082
MODEL, INDEX = f"http://{GATEWAY}:{MODEL_PORT}", f"http://{GATEWAY}:{INDEX_PORT}"
KEY = "dummy-key-that-only-the-model-gets"

_NEVER_IMPORTED = re.compile(r"/(lexers|styles|testing|tests|ext)/")
_ANALYSIS = "---\ndepth: light\nconfidence: high\nrisky_assumptions: []\nred_flags: []\n---\n" + "".join(
    f"\n## {number}. Step\n\nA new function, which nothing else calls yet.\n" for number in (1, 2, 5, 11)
)
_WHERE_AM_I = 'echo "feature=$RALPH_FEATURE step=$RALPH_STEP key=$ANTHROPIC_API_KEY"'
# It fails on a database that another agent has used.
_MARK_THE_DATABASE = """api/.venv/bin/python -c '
import pg8000.native
pg8000.native.Connection("shop", host="db", password="shop").run("create table scratch ()")'
"""
_MEND = """
sed -i 's/^down_revision = .*/down_revision = "note"/' api/migrations/versions/coupon.py
(cd api && uv run alembic upgrade head)
git commit -qam 'Put the migration of the coupon after that of the note'
"""


class Servers:
    """The tests' side of them."""

    def __init__(self, folder):
        self._folder = folder

    def heard(self):
        return [json.loads(line) for line in (self._folder / "heard.jsonl").read_text().split("\n")[:-1]]

    def let_the_builders_finish(self):
        (self._folder / "finish").touch()


@contextlib.contextmanager
def running(engine, folder):
    with serving(engine, __name__, folder):
        yield Servers(folder)


def _publish(name):
    """Make a wheel of a package that is installed here, and of each that it needs."""
    folder = Path("index", canonicalize_name(name))
    if folder.exists():
        return
    folder.mkdir(parents=True)
    package = metadata.distribution(name)
    stem = f"{folder.name.replace('-', '_')}-{package.version}"
    with zipfile.ZipFile(folder / f"{stem}-py3-none-any.whl", "w") as wheel:
        for file in package.files:
            # Each of these packages works without its compiled part, which is for this machine's Python.
            if file.suffix in (".so", ".pyc") or file.parts[0] == ".." or file.parts[0].endswith(".dist-info"):
                continue
            wheel.writestr(str(file), file.read_binary())
            if file.suffix == ".py" and not _NEVER_IMPORTED.search(str(file)):  # or every checkout would compile it
                mode = py_compile.PycInvalidationMode.UNCHECKED_HASH
                compiled = py_compile.compile(file.locate(), "compiled", str(file), invalidation_mode=mode)
                wheel.write(compiled, f"{file.parent}/__pycache__/{file.stem}.{sys.implementation.cache_tag}.pyc")
        for part in ("METADATA", "entry_points.txt"):
            wheel.writestr(f"{stem}.dist-info/{part}", package.read_text(part) or "")
        wheel.writestr(f"{stem}.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        record = f"{stem}.dist-info/RECORD"
        wheel.writestr(record, "".join(f"{entry},,\n" for entry in [*wheel.namelist(), record]))
    for needed in map(Requirement, package.requires or ()):
        if not needed.marker or needed.marker.evaluate({"extra": ""}):
            _publish(needed.name)


class _Index(SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


def _build(feature):
    folder = f"docs/features/{feature.id}"
    files = {
        **feature.files,
        f"{folder}/analysis.md": _ANALYSIS,
        f"{folder}/design.md": "# Design\n\nOne function, with its test.\n",
        f"{folder}/tasks.md": "# Tasks\n\n- [x] T1 Build it\n",
        f"{folder}/context/wrap_up.md": f"# Wrap-up\n\n{feature.criterion}\n",
    }
    lines = [f"mkdir -p {folder}/context", f"printf '\\n%s' {shlex.quote(DECIDED)} >>{folder}/spec.md"]
    lines += [f"printf %s {shlex.quote(text)} >{name}" for name, text in files.items()]
    return "\n".join([*lines, "git add -A", f"git commit -qm 'Build the {feature.title.lower()}'"])


def _search(text, label):
    """Return a command that names each place in the container that holds a text. It does not hold it itself."""
    places = "/proc/[0-9]*/environ /work /home /ralph /tmp /etc"
    return f"grep -rls -D skip '{text[:-1]}[{text[-1]}]' {places} | sed 's/^/{label}=/'\n"


def _work(feature, step):
    """Return the one command with which the agent does a step."""
    if step == "interview":  # the first of all those that the call is offered
        script = f"{_MARK_THE_DATABASE}{_build(feature)}\n{_search(KEY, 'leak')}{_search(DUMMY, 'dummy')}"
    elif (feature, step) == (COUPON, "fix"):
        script = _MEND
    else:
        script = "true"
    return bash(f"sh -ec {shlex.quote(script)} && echo worked; {_WHERE_AM_I}")


def _reply(conversation):
    """Each call asks where it is, does its work, and reports."""
    said = [message["content"] for message in conversation.body["messages"] if message["role"] == "assistant"]
    last_tool = said[-1][-1].get("name") if said else None
    result = conversation.tool_results[-1] if last_tool == "Bash" else ""
    place = re.search(r"feature=(\S+) step=(\S+)", result)
    is_done = bool(place) and said[-1][-1]["input"]["command"] != _WHERE_AM_I
    feature, step = place.groups() if place else (None, None)
    heard = {"key": conversation.headers.get("x-api-key"), "feature": feature, "step": step, "done": is_done}
    with Path("heard.jsonl").open("a") as file:
        text = json.dumps(conversation.body["messages"]) if is_done else ""
        file.write(json.dumps({**heard, "result": result, "conversation": text}) + "\n")

    if last_tool == "StructuredOutput":
        return "That is my report."
    if not place:
        return bash(_WHERE_AM_I)
    if not is_done:
        return _work(FEATURES[feature], step)
    if step == "review":
        criteria = [{"number": 1, "met": True, "evidence": "The scripted reviewer says so."}]
        return ToolCall("StructuredOutput", {"criteria": criteria, "details": []})
    while not Path("finish").exists():
        time.sleep(0.05)
    return f"{FEATURES[feature].criterion}\n\nWarnings: none\n\n<phase>IMPLEMENT_COMPLETE</phase>"


if __name__ == "__main__":
    with contextlib.chdir(sys.argv[1]):
        for wanted in PACKAGES:
            _publish(wanted)
        index = ThreadingHTTPServer((GATEWAY, INDEX_PORT), partial(_Index, directory="index"), bind_and_activate=False)
        index.request_queue_size = 128
        index.server_bind()
        index.server_activate()
        model = ModelServer(_reply, MODEL_PORT, GATEWAY)
        threading.Thread(target=index.serve_forever, daemon=True).start()
        print("ready", flush=True)
        model.serve_forever()
