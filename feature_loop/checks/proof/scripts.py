"""Shows whether changed scripts weaken the gates. What cannot be shown is left to the audit."""

import re
from collections.abc import Sequence
from functools import cached_property

from feature_loop.checks.audit.findings import Finding
from feature_loop.checks.audit.settings import package_scripts
from feature_loop.checks.proof.change import lines_lost, question
from feature_loop.checks.proof.command import sample, with_failing_tests
from feature_loop.checks.proof.inquiry import Inquiry
from feature_loop.checks.proof.steps import Trace, Tracer, escapes_stand_ins
from feature_loop.text import one_line, some

SCRIPTS = "The changed scripts and settings of the gates"
_PACKAGE = "package.json"
_MOST_STEPS = 40
_SHELLS_OWN_CHECK = re.compile(r"(?:^|[\s@;&|(])(?:test +[-!\"$]|\[\[? |exit\b|false\b|case\b)")


class Scripts:
    """Compares the gates under the old scripts and under the new ones, both on the new code."""

    def __init__(self, inquiry: Inquiry, audit_findings: Sequence[Finding]) -> None:
        self._inquiry = inquiry
        self._change = change = inquiry.change
        self._bench = inquiry.bench
        self._gates = inquiry.bench.project.config.everyday_gates  # a landing gate is only traced, and never run
        self._all_gates = inquiry.bench.project.config.gate_commands
        self._audited = [finding for finding in audit_findings if finding.rule in ("gate-script", "package-script")]
        self._old_package = package_scripts(change.old_text(_PACKAGE))
        self._new_package = package_scripts(change.new_text(_PACKAGE))
        # A script that only another script calls is one that the audit does not see.
        self._unaudited = [path for path in change.scripts if all(path != each.path for each in self._audited)]

    def check(self) -> None:
        change = self._change
        if not self._all_gates or not (change.scripts or any(each.path == _PACKAGE for each in self._audited)):
            return
        if not self._old_gates_pass():
            return
        lapse = self._lapse()
        if lapse is None and self._is_all_seen():
            if self._runs_no_fewer_tests():
                self._inquiry.cleared += [finding.key for finding in self._audited if self._was_traced(finding)]
                return
            lapse = "The gates run fewer tests than under the old scripts"
        if not self._unaudited:
            return
        if lapse := lapse or self._swallowed_failure():
            names = some(self._unaudited)
            message = f"{lapse}. The gates run {names}, which this change alters."
            evidence = change.edits_to(self._unaudited)
            self._inquiry.findings.append(question("audit", names, self._unaudited[0], message, evidence))
        else:
            self._inquiry.skip(f"Whether {some(self._unaudited)} weakens a gate", "ralph cannot follow all its steps")

    @cached_property
    def _before(self) -> str:
        """The new code and tests, under the old scripts."""
        change = self._change
        package = change.old_settings([_PACKAGE]) if self._old_package != self._new_package else {}
        return self._bench.variant(change.undone(change.scripts) | package)

    @cached_property
    def _commands(self) -> dict[str, str]:
        setup = self._bench.project.config.setup
        commands = {f"The gate `{name}`": command for name, command in self._all_gates.items()}
        return commands | ({"`setup`": setup} if setup else {})

    @cached_property
    def _texts(self) -> list[str]:
        """All the shell that the commands may run, on either side."""
        change, repo = self._change, self._bench.project.repo
        texts = [*self._commands.values(), *(text for side in change.all_scripts.values() for text in side.values())]
        for commit in (change.old, change.new):
            texts += package_scripts(repo.texts(repo.entries(commit, [_PACKAGE])).get(_PACKAGE)).values()
        return texts

    @cached_property
    def _tracer(self) -> Tracer:
        return Tracer(self._bench, self._texts)

    def _traces(self, commit: str) -> list[Trace]:
        return [self._tracer.trace(commit, command) for command in self._commands.values()]

    def _old_gates_pass(self) -> bool:
        """Run the gates under the old scripts. One that is red there, and green on the base, is a finding."""
        change, bench = self._change, self._bench
        for name, command in self._gates.items():
            if any(bench.run(self._before, command, attempt=attempt).code == 0 for attempt in (0, 1)):
                continue
            if bench.run(change.old, command).code == 0 and bench.run(self._before, command, attempt=2).code != 0:
                paths = change.scripts or [_PACKAGE]
                message = f"With the base's {some(paths)}, the gate `{name}` fails on the new code."
                evidence = [
                    change.edits_to(change.scripts),
                    sorted(self._new_package.items() - self._old_package.items()),
                ]
                self._inquiry.findings.append(question("behaviour", f"the gate {name}", paths[0], message, evidence))
            else:
                self._inquiry.skip(f"The gate `{name}` under its old scripts", "it is flaky, or fails on the base too")
            return False
        return True

    def _lapse(self) -> str | None:
        """Say which step a command has dropped, or no longer heeds."""
        new, trace = self._change.new, self._tracer.trace
        for who, command in self._commands.items():
            before, after = trace(self._before, command), trace(new, command)
            if not (before.passed and after.passed and after.is_whole):
                continue
            for step in before.steps[:_MOST_STEPS]:
                is_kept = step in after.steps
                if is_kept and not trace(new, command, failing=step).passed:
                    continue
                if not trace(self._before, command, failing=step).passed:
                    shown = f"`{one_line(step, 120)}`"
                    return f"{who} no longer fails when {shown} does" if is_kept else f"{who} no longer calls {shown}"
        return None

    def _is_all_seen(self) -> bool:
        """Whether the stand-ins saw every step, and saw each of the old ones again, with the same variables."""
        change = self._change
        lost = [line for path in change.scripts for line in lines_lost(change.old_text(path), change.new_text(path))]
        lost += [text for name, text in self._old_package.items() if self._new_package.get(name) != text]
        if any(map(escapes_stand_ins, self._texts)) or any(map(_SHELLS_OWN_CHECK.search, lost)):
            return False
        for before, after in zip(self._traces(self._before), self._traces(change.new), strict=True):
            is_readable = before.passed and after.passed and before.is_whole and after.is_whole
            if not (is_readable and before.calls <= after.calls and len(before.steps) <= _MOST_STEPS):
                return False
        # A step that a landing gate has gained may take tests away, which only a run would show.
        trace, landing = self._tracer.trace, self._bench.project.config.landing_gates
        commands = [self._all_gates[name] for name in landing]
        return all(trace(self._before, command).calls == trace(change.new, command).calls for command in commands)

    def _runs_no_fewer_tests(self) -> bool:
        """A step that was added may have taken tests away."""
        bench, new = self._bench, self._change.new
        for command in self._gates.values():
            if self._tracer.trace(self._before, command).calls == self._tracer.trace(new, command).calls:
                continue
            if (bench.run(new, command).total or 0) < (bench.run(self._before, command).total or 0):
                return False
        return True

    def _was_traced(self, finding: Finding) -> bool:
        """Whether the traces went through this script. They say nothing of one that a stand-in would have run."""
        change = self._change
        if finding.rule == "package-script":
            ran = {name for trace in self._traces(change.new) for name in trace.scripts}
            changed = {name for name, text in self._old_package.items() if self._new_package.get(name) != text}
            return finding.path == _PACKAGE and bool(ran) and changed <= ran
        side = change.new if finding.path in change.after else self._before
        emptied = self._bench.rewritten({finding.path: ""}, of=side)
        return finding.path in change.scripts and self._traces(emptied) != self._traces(side)

    def _swallowed_failure(self) -> str | None:
        """Say which gate stays green, though it did not under the old scripts, when a real test fails."""
        bench, new = self._bench, self._change.new
        files = sample(bench, new)
        before, after = (with_failing_tests(bench, commit, files) for commit in (self._before, new))
        for name, command in self._gates.items() if files else ():
            if bench.run(after, command).code == 0 and bench.run(before, command).code != 0:
                return f"The gate `{name}` no longer fails when a test in {some(files)} does"
        return None
