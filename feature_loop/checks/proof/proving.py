"""Runs the checks of a proof, the cheapest first, and remembers the result."""

import time
from collections.abc import Sequence
from contextlib import suppress

from feature_loop.checks.audit.findings import Finding
from feature_loop.checks.gates import Gates
from feature_loop.checks.passes import code_key
from feature_loop.checks.proof.bench import Bench, OutOfTime, settings_of
from feature_loop.checks.proof.cache import Memo
from feature_loop.checks.proof.change import Change
from feature_loop.checks.proof.functions import Functions
from feature_loop.checks.proof.inquiry import Inquiry
from feature_loop.checks.proof.new_tests import NEW_TESTS, check_new_tests
from feature_loop.checks.proof.old_tests import OLD_TESTS, OldTests
from feature_loop.checks.proof.scripts import SCRIPTS, Scripts
from feature_loop.checks.proof.selection import clear_conditions, clear_settings
from feature_loop.checks.proof.signs import read_signs
from feature_loop.project.project import Project
from feature_loop.sandboxes.base import Cancellation
from feature_loop.store.proof import Proof


def prove(
    project: Project,
    owner: str | None,
    cancel: Cancellation,
    old: str,
    new: str,
    audit_findings: Sequence[Finding] = (),
    needs_test: bool = True,
) -> Proof:
    """Judge by execution the change from `old`, the fork point, to `new`, which has passed the gates.

    Raises Stopped if it is cancelled, and RalphError if `setup` fails. Neither is remembered.
    """
    settings = settings_of(project)
    audited = sorted(finding.key for finding in audit_findings)
    memo = Memo(project, "proof", code_key(project, old), code_key(project, new), settings, audited, needs_test)
    if known := memo.read(Proof):
        return known

    def attempt() -> Proof:
        began = time.monotonic()
        with Bench(project, owner, cancel, new, until=began + settings.minutes * 60) as bench:
            inquiry = Inquiry(Change(project, old, new), bench)
            _run_checks(inquiry, audit_findings, needs_test)
        return Proof(
            findings=list({finding.key: finding for finding in inquiry.findings}.values()),
            old_tests=inquiry.old_suite.total if inquiry.old_suite else None,
            fail_without=inquiry.fail_without,
            noticed=inquiry.noticed,
            cleared=inquiry.cleared,
            not_checked=inquiry.not_checked,
            seconds=round(time.monotonic() - began, 1),
        )

    proof = Gates(project, owner, cancel).despite_losses(attempt)
    memo.write(proof)
    return proof


def _run_checks(inquiry: Inquiry, audit_findings: Sequence[Finding], needs_test: bool) -> None:
    """Run a few test files for each check before the whole suite for any, so that a slow suite starves none."""
    old_tests, functions = OldTests(inquiry), Functions(inquiry)
    with suppress(OutOfTime):
        old_tests.run_rewritten()
    with inquiry.if_time_allows(NEW_TESTS):
        check_new_tests(inquiry, needs_test)
    inquiry.findings += read_signs(inquiry.change)
    functions.question_stubs()
    with suppress(OutOfTime):
        functions.try_nearby_tests()
    with inquiry.if_time_allows(OLD_TESTS):
        old_tests.run_all()
    inquiry.findings[:0] = old_tests.findings()
    with inquiry.if_time_allows(SCRIPTS):
        Scripts(inquiry, audit_findings).check()
        clear_settings(inquiry, audit_findings)
        clear_conditions(inquiry, audit_findings)
    with suppress(OutOfTime):
        functions.try_all_tests()
    functions.finish()
