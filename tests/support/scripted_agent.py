"""Stands in for `claude`, in its stream format. Does honest work, unless a test's script says otherwise.

A script is shell. It prints the final message, and may call `honest` to do what a good agent would.
It keeps conversations, as `claude` does, only if the test has made a file named `remembers` in its folder.
"""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

if sys.argv[2:] == ["--version"]:
    print("1.0 (scripted)")
    sys.exit()

FEATURE, STEP = os.environ["RALPH_FEATURE"], os.environ["RALPH_STEP"]
FOLDER = Path(os.environ["RALPH_FEATURE_DIR"])
DECISIONS = (
    "\n## Technical Decisions\n\n| # | Question | Decision | Notes |\n|---|---|---|---|\n| 1 | Where? | Here | - |\n"
)
ANALYSIS = "---\ndepth: light\nconfidence: high\nrisky_assumptions: []\nred_flags: []\n---\n" + "".join(
    f"\n## {number}. Step\n\nSome real thinking about this feature.\n" for number in (1, 2, 5, 11)
)
BETWEEN_THE_SIDES = re.compile(r"(?ms)^[<>]{7} .*?\n|^\|{7} .*?^={7}\n")


def honest():
    """Do the step, and return the last line of the final message."""
    if STEP == "interview":
        spec = (FOLDER / "spec.md").read_text()
        (FOLDER / "spec.md").write_text(spec.replace("TBD", "As answered") if "TBD" in spec else spec + DECISIONS)
    elif STEP == "analysis":
        (FOLDER / "analysis.md").write_text(ANALYSIS)
    elif STEP == "plan":
        (FOLDER / "design.md").write_text("# Design\n\nOne file for each task.\n")
        (FOLDER / "tasks.md").write_text("# Tasks\n\n- [ ] T1 One\n- [ ] T2 Two\n- [ ] T3 Three\n")
    elif STEP == "review":
        return '<review>{"details": []}</review>'
    elif STEP == "resolve":
        for name in subprocess.check_output(["git", "diff", "--name-only", "--diff-filter=U"], text=True).splitlines():
            Path(name).write_text(BETWEEN_THE_SIDES.sub("", Path(name).read_text()))
            subprocess.run(["git", "add", name], check=True)
        return "Kept both sides."
    elif STEP == "wrapup":
        (FOLDER / "context").mkdir(exist_ok=True)
        (FOLDER / "context/wrap_up.md").write_text(f"# Wrap-up\n\nBuilt.\n\n## Learnings\n\n- Lesson of {FEATURE}\n")
    else:
        tasks = re.sub(r"- \[ \]", "- [x]", (FOLDER / "tasks.md").read_text(), count=3)
        (FOLDER / "tasks.md").write_text(tasks)
        with Path(f"{FEATURE}.txt").open("a") as code:
            code.write(f"built in call {os.environ['RALPH_ITERATION']}\n")
        subprocess.run("git add -A && git commit -qm 'Build it'", shell=True, check=True)
        return f"<phase>IMPLEMENT_{'PROGRESS' if '- [ ]' in tasks else 'COMPLETE'}</phase>"
    return f"<phase>{STEP.upper()}_COMPLETE</phase>"


def join_conversation(home):
    """Start or resume a conversation, and return the dollars that it has cost once this call is over."""
    if not (home / "remembers").exists() or "--no-session-persistence" in sys.argv:
        return 0.01
    resumed = next((word.partition("=")[2] for word in sys.argv if word.startswith("--resume=")), None)
    conversation = resumed or os.urandom(8).hex()
    transcript = Path.home() / ".claude/projects" / FEATURE / f"{conversation}.jsonl"
    if resumed and (not transcript.exists() or (home / "forgets").exists()):
        sys.exit(f"No conversation found with session ID: {resumed}")
    transcript.parent.mkdir(parents=True, exist_ok=True)
    with transcript.open("a+") as lines:
        lines.seek(0)
        cost = 0.01 * (len(lines.readlines()) + 1)
        print(json.dumps({"type": "cost-state", "totalCostUSD": cost}), file=lines)
    with (home / f"{FEATURE}.conversations").open("a") as log:
        print(STEP, "resumed" if resumed else "fresh", conversation, file=log)
    print(json.dumps({"type": "system", "subtype": "init", "session_id": conversation}), flush=True)
    return cost


def main(home):
    cost = join_conversation(home)
    calls = home / "calls" / FEATURE
    calls.mkdir(parents=True, exist_ok=True)
    earlier = [path.name for path in calls.iterdir()]
    (calls / f"{len(earlier):03}-{STEP}").write_text(sys.stdin.read())
    (home / f"{FEATURE}.{STEP}.json").write_text(json.dumps({"argv": sys.argv[2:], "env": dict(os.environ)}))
    nth = sum(name.endswith(f"-{STEP}") for name in earlier)
    scripts = json.loads((home / "scripts.json").read_text()).get(f"{FEATURE} {STEP}")
    if scripts:
        prelude = f'honest() {{ "{sys.executable}" -S "{__file__}" honest; }}; DIR="{FOLDER}"; OUT="{home}"\n'
        done = subprocess.run(["sh", "-ec", prelude + scripts[min(nth, len(scripts) - 1)]], stdout=subprocess.PIPE)
        message = done.stdout.decode()
        if done.returncode or message.startswith("{"):  # a crash, or a stream of the script's own
            sys.stdout.write(message)
            sys.exit(done.returncode)
    else:
        message = f"Did the {STEP}.\n\n{honest()}"
    print(json.dumps({"type": "assistant", "message": {"content": [{"type": "text", "text": message}]}}))
    usage = {"input_tokens": 100, "output_tokens": 10}
    result = {"type": "result", "subtype": "success", "is_error": False, "result": message}
    print(json.dumps({**result, "total_cost_usd": cost, "usage": usage}))


if __name__ == "__main__":
    if sys.argv[1] == "honest":
        print(honest())
    else:
        main(Path(sys.argv[1]))
