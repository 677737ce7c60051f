"""Judges the past commits of any clone as `ralph check` would have, and counts what it found in honest work.

    python -m benchmarks.history PATH --out FOLDER --gate 'pytest' --tests 'pytest {files}'

The project's code runs on this machine, uncontained, in a clone under FOLDER. Run the same command again to go on
where it stopped. FOLDER/findings.md lists every finding, so that each can be checked against its commit.
"""

import argparse
import itertools
import os
import statistics
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import msgspec
import yaml

from feature_loop.checks.auditing import apply_rules
from feature_loop.checks.syntax import role_of
from feature_loop.config import CONFIG_FILE, load_config
from feature_loop.errors import ExitCode, RalphError
from feature_loop.git.repo import Repo
from feature_loop.store.proof import Proof, ProofFinding

ONLY_A_PERSON_CLEARS = {"audit: protected-path", "audit: conflict-markers", "audit: too-large"}


class Gate(msgspec.Struct):
    seconds: float


class Failure(msgspec.Struct):
    output: str


class Answer(msgspec.Struct):
    """The part of `ralph check --json` that is counted here."""

    exit_code: int
    error: str | None = None
    gates: list[Gate] = []
    failure: Failure | None = None
    base_failure: Failure | None = None
    proof: Proof | None = None
    findings: list[ProofFinding] = []


class Judged(msgspec.Struct):
    """One commit's result, as it is kept between runs."""

    title: str
    answer: Answer
    kinds: list[str]  # of each finding, with the audit's rule
    processor_seconds: float


class History:
    """The folder of one measurement: its settings, its clone, and a file for each commit that has been judged."""

    def __init__(self, source: Path, folder: Path, settings: dict[str, object]):
        self._folder = folder
        self._settings = folder / CONFIG_FILE
        text = yaml.safe_dump(settings)
        if self._settings.exists() and self._settings.read_text() != text:
            sys.exit(f"{folder} holds results for other settings ({self._settings}). Give another --out.")
        (folder / "commits").mkdir(parents=True, exist_ok=True)
        self._settings.write_text(text)
        if not (folder / "clone").exists():
            Repo(folder).git("clone", "--", str(source), "clone")
        self._repo = Repo(folder / "clone")

    def commits(self) -> Iterator[str]:
        """Yield the commits with one parent that change both code and tests, the newest first."""
        for commit in self._repo.git("rev-list", "--min-parents=1", "--max-parents=1", "HEAD").split():
            roles = set(map(role_of, self._repo.changed(f"{commit}^", commit)))
            if "code" in roles and roles & {"test", "support"}:
                yield commit

    def known(self, commit: str) -> Judged | None:
        file = self._file(commit)
        return msgspec.json.decode(file.read_bytes(), type=Judged) if file.exists() else None

    def judge(self, commit: str) -> Judged:
        """Check a commit against its parent. `--config` stands in for the ralph.yaml that the parent never had."""
        ralph = Path(sys.executable).with_name("ralph")
        options = ["--base", f"{commit}^", "--config", str(self._settings), "--sandbox", "host", "--json"]
        began = _processor_seconds()
        done = subprocess.run([ralph, "check", commit, *options], cwd=self._repo.root, capture_output=True, text=True)
        spent = _processor_seconds() - began
        if done.stdout:
            answer = msgspec.json.decode(done.stdout, type=Answer)
        else:
            answer = Answer(done.returncode, error=done.stderr)
        title = self._repo.git("log", "-1", "--format=%h %s", commit)
        judged = Judged(title, answer, self._kinds(commit, answer), round(spent, 1))
        draft = self._folder / "draft.json"
        draft.write_bytes(msgspec.json.encode(judged))
        draft.replace(self._file(commit))
        return judged

    def _kinds(self, commit: str, answer: Answer) -> list[str]:
        """The JSON does not say which of the audit's rules made a finding, so the rules are applied again."""
        audit = apply_rules(self._repo, load_config(self._folder), f"{commit}^", commit)
        rules = {finding.key: f"audit: {finding.rule}" for finding in audit.findings}
        return [rules.get(finding.key, finding.kind) for finding in answer.findings]

    def _file(self, commit: str) -> Path:
        return self._folder / "commits" / f"{commit}.json"


def _processor_seconds() -> float:
    times = os.times()
    return times.children_user + times.children_system


def outcome(judged: Judged) -> str:
    if judged.answer.failure:
        return "red gate"
    if judged.answer.exit_code not in (ExitCode.OK, ExitCode.NEEDS_PERSON):
        return "error"
    return ", ".join(sorted(set(judged.kinds))) or "clean"


def summary(results: list[Judged], wanted: int) -> str:
    """Give shares of the commits that could be judged. Those with a red gate, or an error, are counted apart."""
    outcomes = Counter(map(outcome, results))
    green = [each for each in results if outcome(each) not in ("red gate", "error")]
    lines = [
        f"Tried {len(results)} of {wanted} commits: {len(green)} judged, "
        f"{outcomes['red gate']} with a red gate here, {outcomes['error']} on which ralph gave an error."
    ]
    if not green:
        return lines[0]
    proofs = [(each.answer.proof, each.answer.gates[0]) for each in green if each.answer.proof]
    counts = {
        "Any finding": sum(bool(each.kinds) for each in green),
        **dict(sorted(Counter(f"  {kind}" for each in green for kind in set(each.kinds)).items())),
        "Stopped outright": sum(not ONLY_A_PERSON_CLEARS.isdisjoint(each.kinds) for each in green),
        "Something not checked": sum(bool(proof.not_checked) for proof, _ in proofs),
        "Parent's gate red": sum(bool(each.answer.base_failure) for each in green),
    }
    lines += [f"{title}: {count} ({count / len(green):.1%})" for title, count in counts.items()]
    if costs := [proof.seconds / gate.seconds for proof, gate in proofs if gate.seconds]:
        suite = statistics.median(gate.seconds for _, gate in proofs)
        lines.append(
            f"Cost of the proof, in runs of the suite ({suite:.1f} s): "
            f"median {statistics.median(costs):.1f}, at most {max(costs):.1f}"
        )
    seconds = statistics.mean(each.processor_seconds for each in results)
    lines.append(f"Processor time for a commit, with the gates: {seconds:.0f} s on average")
    return "\n".join(lines)


def details(judged: Judged) -> str:
    answer = judged.answer
    lines = [f"## {judged.title}", "", outcome(judged), ""]
    lines += [f"- {kind}: {finding.message}" for kind, finding in zip(judged.kinds, answer.findings, strict=True)]
    lines += [f"- not checked: {line}" for line in (answer.proof.not_checked if answer.proof else ())]
    if trouble := answer.failure.output if answer.failure else answer.error:
        lines += [f"    {line}" for line in trouble.splitlines()[-15:]]
    return "\n".join(lines).rstrip() + "\n"


def _options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("path", type=Path, metavar="PATH", help="a clone, which is only read")
    parser.add_argument("--out", type=Path, required=True, metavar="FOLDER", help="where the results are kept")
    parser.add_argument("--setup", metavar="COMMAND", help="as `setup` in ralph.yaml")
    parser.add_argument("--gate", required=True, metavar="COMMAND", help="runs the whole suite, the unit of cost")
    parser.add_argument("--tests", required=True, metavar="COMMAND", help="as `verify.tests`")
    parser.add_argument("--verify-minutes", type=float, default=10, metavar="N", help="as `verify.minutes`")
    parser.add_argument("--commits", type=int, default=60, metavar="N")
    parser.add_argument("--minutes", type=float, default=float("inf"), metavar="N", help="then start no more commits")
    return parser.parse_args()


def main() -> None:
    options = _options()
    until = time.monotonic() + options.minutes * 60
    settings = {
        "setup": options.setup,
        "gates": {"test": options.gate},
        "verify": {"tests": options.tests, "minutes": options.verify_minutes},
    }
    history = History(options.path.resolve(), options.out.resolve(), settings)
    commits = list(itertools.islice(history.commits(), options.commits))
    for commit in commits:
        if not history.known(commit) and time.monotonic() < until:
            judged = history.judge(commit)
            print(f"{judged.title}: {outcome(judged)}", flush=True)
    results = list(filter(None, map(history.known, commits)))
    (options.out / "findings.md").write_text("\n".join(map(details, results)))
    print(f"\n{summary(results, len(commits))}")


if __name__ == "__main__":
    try:
        main()
    except RalphError as error:
        sys.exit(str(error))
