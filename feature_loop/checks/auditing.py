"""Runs the whole test audit for a feature or a loop, and keeps its record: findings, approvals and the one chance."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from feature_loop.checks.audit.counting import fewer_tests
from feature_loop.checks.audit.findings import Audit, Finding
from feature_loop.checks.audit.rules import audit
from feature_loop.config import Config
from feature_loop.git.repo import Repo
from feature_loop.store.record import AuditRecord

# No run of the tests, and no reviewer, can excuse what these rules find.
ALWAYS_FOR_A_PERSON = ("protected-path", "conflict-markers", "too-large")
_KEPT_LINES = 100


@dataclass(frozen=True)
class Version:
    """The code at one end of a change."""

    tree: str  # or a commit
    tests_run: Mapping[str, int]  # by gate


@dataclass(frozen=True)
class Objection:
    """The findings that no person has accepted."""

    findings: list[Finding]
    is_final: bool  # the agent has had its chance to undo them, so a person must decide

    @property
    def listed(self) -> str:
        return "\n".join(finding.message for finding in self.findings)

    @property
    def keys(self) -> list[str]:
        return [finding.key for finding in self.findings]

    @property
    def announcement(self) -> str:
        return f"The test audit objects, and the agent gets one chance to undo it. {self.listed}"

    def for_the_author(self, how_to_see: str, authority: str) -> str:
        """Ask the agent to undo the findings, unless the `authority`, such as the spec, calls for them."""
        return (
            f"The gates pass, but this change weakens them or touches what they rest on:\n\n{self.listed}\n\n"
            f"Undo each ({how_to_see}), and make the code pass the tests as they were. If the {authority} really "
            "calls for one, leave it, and say why in your final message: a person will then decide."
        )


def audit_change(
    repo: Repo,
    config: Config,
    old: Version,
    new: Version,
    record: AuditRecord,
    is_excused: Callable[[Finding], bool] = lambda _: False,
) -> Objection | None:
    """Apply the rules, compare the test counts, and write the result into `record`."""
    result = find_all(repo, config, old, new)
    was_warned = record.warned
    counted = tuple(finding for finding in result.findings if not is_excused(finding))
    unaccepted = write_report(record, Audit(counted, result.notes), {})
    return Objection(unaccepted, is_final=was_warned) if unaccepted else None


def find_all(repo: Repo, config: Config, old: Version, new: Version) -> Audit:
    """Apply the rules, and compare the test counts."""
    result = apply_rules(repo, config, old.tree, new.tree)
    return Audit((*result.findings, *fewer_tests(old.tests_run, new.tests_run)), result.notes)


def write_report(record: AuditRecord, result: Audit, excuses: Mapping[str, str]) -> list[Finding]:
    """Write an audit into `record`, and return the findings that stand. `excuses` says, by key, why one does not."""
    excuses = {**excuses, **dict.fromkeys(record.accepted, "Accepted by a person")}
    unaccepted = [finding for finding in result.findings if finding.key not in excuses]
    report = [f"{excuses.get(finding.key, 'Finding')}: {finding.message}" for finding in result.findings]
    report += [f"Note: {note}" for note in result.notes]
    record.report = report[:_KEPT_LINES] or ["No findings."]
    record.unaccepted = len(unaccepted)
    record.notes = len(result.notes)
    record.warned = bool(unaccepted)
    return unaccepted


def apply_rules(repo: Repo, config: Config, old: str, new: str) -> Audit:
    """Apply the audit's rules to the change between two trees."""
    return audit(
        repo,
        old,
        new,
        gates=config.gate_commands,
        setup=config.setup,
        protected=config.protected,
        features_dir=config.features_dir,
    )
