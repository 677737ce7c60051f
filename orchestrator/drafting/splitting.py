"""Has the agent split a requirements document into features. It works in a checkout that is then thrown away."""

import os
import time
from collections.abc import Callable
from pathlib import Path

import msgspec

from feature_loop.config import Limits, Text
from feature_loop.engine import budget
from feature_loop.engine.call import Call, call_agent
from feature_loop.engine.prompts import render
from feature_loop.engine.signals import Malformed, last_block
from feature_loop.errors import RalphError
from feature_loop.project.checkouts import agent_checkout
from feature_loop.project.project import Project
from feature_loop.sandboxes.base import Cancellation, Sandbox
from feature_loop.store.lifecycle import Halt
from feature_loop.store.record import FeatureRecord
from feature_loop.store.state import Ledger
from feature_loop.text import dollars, one_line, printable, read_text
from orchestrator.drafting.adding import ID_SLOT, Draft, read_index
from orchestrator.run.preflight import check_prerequisites, prepare_sandbox
from orchestrator.run.signals import stopped_by_signals

_LARGEST_SOURCE = 1 << 20  # bytes
MOST_FEATURES = 100
_OWNER = "_new"  # of its logs


class _Feature(msgspec.Struct):
    title: Text
    spec: Text
    depends_on: list[int] = []  # positions, from 1


class _Split(msgspec.Struct):
    features: list[_Feature]


def split(project: Project, file: Path, say: Callable[[str], None]) -> list[Draft]:
    document = read_text(file, _LARGEST_SOURCE)
    check_prerequisites(project)
    project, cancel = prepare_sandbox(project, say), Cancellation()
    project.hide_own_files()
    checkout = agent_checkout(project, f"{_OWNER}-{os.getpid()}", cancel)
    say(f"The agent is reading {one_line(str(file))}. That takes a few minutes.")
    with stopped_by_signals(cancel, lambda: None):
        try:
            checkout.load(project.base_tip())
            return _ask(project, checkout.sandbox, document, cancel, say)
        finally:
            checkout.sandbox.destroy()


def _ask(
    project: Project, sandbox: Sandbox, document: str, cancel: Cancellation, say: Callable[[str], None]
) -> list[Draft]:
    limits, problem, cure = project.config.limits, None, f"See .ralph/logs/{_OWNER}."
    ledger, spender = Ledger(budget_usd=limits.budget_usd), FeatureRecord()  # of this command alone
    context = {
        "document": document,
        "index": read_index(project),
        "learnings": project.learnings(),
        "most": MOST_FEATURES,
    }
    for number in range(1, limits.max_failures + 1):
        try:
            cap = budget.reserve(ledger, spender, _OWNER, Limits(calls_per_hour=0), 1, time.time())
        except Halt:
            cure = f"The budget of {dollars(limits.budget_usd)} is spent. Run again with a higher --budget."
            break
        prompt, env = render(project.root, "split", context | {"feedback": problem}), {"RALPH_STEP": "split"}
        call = Call(_OWNER, number, "split", prompt, env | {"RALPH_ITERATION": str(number)}, cap)
        reply = call_agent(project, sandbox, call, cancel)
        outcome = reply.outcome
        if cancel.requested:
            raise KeyboardInterrupt
        if outcome.fault:
            raise RalphError(f"The model's provider refused the call: {outcome.fault.message} Nothing was added.")
        if presumed := budget.book(ledger, spender, _OWNER, outcome, reply.worked):
            say(f"{budget.presumption(presumed)}.")
        try:
            drafts = last_block(outcome.final_message, "features", _drafts)
        except Malformed as error:
            problem = f"{outcome.error or ''} {error}".strip()
        else:
            say(f"Cost: {dollars(spender.cost_usd)}.")
            return drafts
    raise RalphError(
        " ".join(filter(None, ["The agent gave no usable features, so nothing was added.", problem, cure]))
    )


def _drafts(document: object) -> list[Draft]:
    features = msgspec.convert(document, _Split, strict=False).features
    if len(features) > MOST_FEATURES:
        raise msgspec.ValidationError(f"there are more than {MOST_FEATURES} features")
    drafts = []
    for position, feature in enumerate(features):
        if not all(1 <= needed <= position for needed in feature.depends_on):  # which also rules out a cycle
            raise msgspec.ValidationError(f"feature {position + 1} depends on one that does not come before it")
        title, needs = one_line(feature.title, 120), sorted({needed - 1 for needed in feature.depends_on})
        drafts.append(Draft(title, {"spec.md": f"# {ID_SLOT}: {title}\n\n{printable(feature.spec).strip()}\n"}, needs))
    return drafts
