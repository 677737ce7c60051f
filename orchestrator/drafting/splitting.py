"""Has the agent split a requirements document into features. It works in a checkout that is then thrown away."""

import os
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from pathlib import Path
from typing import Unpack

import msgspec
from msgspec.structs import replace

from feature_loop.backlog.drafts import ID_SLOT, Draft
from feature_loop.config import Step, Text
from feature_loop.engine.budget import Account
from feature_loop.engine.call import Call, Caller, Reply, make_call
from feature_loop.engine.prompts import render
from feature_loop.engine.signals import Malformed, last_block
from feature_loop.errors import RalphError, Stopped
from feature_loop.events import Facts, Kind
from feature_loop.project.checkouts import agent_checkout
from feature_loop.project.project import Project
from feature_loop.sandboxes.base import Cancellation, Sandbox
from feature_loop.store.lifecycle import Halt
from feature_loop.store.record import FeatureRecord
from feature_loop.store.state import Ledger
from feature_loop.text import dollars, known_cost, one_line, printable, read_text
from orchestrator.drafting.adding import read_index
from orchestrator.drafting.own_words import with_own_words
from orchestrator.run.preflight import check_prerequisites, check_worktrees, prepare_sandbox
from orchestrator.run.signals import stopped_by_signals

_LARGEST_SOURCE = 1 << 20  # bytes
MOST_FEATURES = 100
_OWNER = "_new"  # of its logs


class _Feature(msgspec.Struct):
    title: Text
    spec: Text
    depends_on: list[int] = []  # positions, from 1
    quotes: list[str] = []  # phrases of the document, which point to its paragraphs on this feature


class _Split(msgspec.Struct):
    features: list[_Feature]


def split(project: Project, file: Path, say: Callable[[str], None]) -> list[Draft]:
    """Have the agent draft features from a document."""
    document = read_text(file, _LARGEST_SOURCE)
    check_prerequisites(project, with_worktrees=False)
    check_worktrees(project)
    project, cancel = prepare_sandbox(project, say), Cancellation()
    project.hide_own_files()
    checkout = agent_checkout(project, f"{_OWNER}-{os.getpid()}", cancel)
    say(f"The agent is reading {one_line(str(file))}. That takes a few minutes.")
    with stopped_by_signals(cancel, lambda: None):
        try:
            checkout.load(project.base_tip())
            return _ask(_Splitter(project, checkout.sandbox, cancel, say), document)
        except Stopped:
            raise KeyboardInterrupt from None
        finally:
            checkout.sandbox.destroy()


class _Splitter(Caller):
    """Keeps its account in memory, for this command alone, and saves no work."""

    def __init__(self, project: Project, sandbox: Sandbox, cancel: Cancellation, say: Callable[[str], None]) -> None:
        # Those are a feature's.
        limits = replace(project.config.limits, calls_per_hour=0, feature_budget_usd=None, feature_budget_tokens=None)
        super().__init__(project.updated(config=replace(project.config, limits=limits)), cancel, env={})
        self.spend = FeatureRecord()
        self.say = say
        self.ledger = Ledger(budget_usd=limits.budget_usd, budget_tokens=limits.budget_tokens)
        self._sandbox = sandbox

    def account(self, answered: tuple[Step, Reply] | None = None) -> AbstractContextManager[Account]:
        return nullcontext(Account(_OWNER, self.ledger, self.spend))

    def workplace(self, call: Call) -> AbstractContextManager[Sandbox]:
        return nullcontext(self._sandbox)

    def emit(self, kind: Kind, message: str, **facts: Unpack[Facts]) -> None:
        if kind == "warning":
            self.say(f"{message.rstrip('.')}.")


def _ask(splitter: _Splitter, document: str) -> list[Draft]:
    """Call the agent until it gives features in the form asked for."""
    project, limits = splitter.project, splitter.project.config.limits
    context = {
        "document": document,
        "index": read_index(project),
        "learnings": project.learnings(),
        "most": MOST_FEATURES,
    }
    problem, cure = None, f"See .ralph/logs/{_OWNER}."
    for _ in range(limits.max_failures):
        prompt = render(project.root, "split", context | {"feedback": problem})
        try:
            reply = make_call(splitter, "split", prompt)
        except Halt:
            cure = f"The budget of {dollars(limits.budget_usd)} is spent. Run again with a higher --budget."
            if splitter.ledger.out_of_tokens:
                cure = (
                    f"The budget of {limits.budget_tokens:,} tokens is spent. Run again with a higher --budget-tokens."
                )
            break
        if splitter.cancel.requested:
            raise Stopped
        outcome = reply.outcome
        if outcome.fault:
            raise RalphError(f"The model's provider refused the call: {outcome.fault.message} Nothing was added.")
        if reply.halt:
            raise RalphError(f"{reply.halt.reason} Nothing was added.")
        try:
            drafts = last_block(outcome.final_message, "features", partial(_drafts, document))
        except Malformed as error:
            problem = f"{outcome.error or ''} {error}".strip()
        else:
            splitter.say(f"Cost: {known_cost(splitter.spend.cost_usd, splitter.spend.unpriced_calls)}.")
            return drafts
    sentences = ["The agent gave no usable features, so nothing was added.", problem, cure]
    raise RalphError(" ".join(filter(None, sentences)))


def _drafts(document: str, reply: object) -> list[Draft]:
    features = msgspec.convert(reply, _Split, strict=False).features
    if len(features) > MOST_FEATURES:
        raise msgspec.ValidationError(f"there are more than {MOST_FEATURES} features")
    drafts = []
    for position, feature in enumerate(features):
        if not all(1 <= needed <= position for needed in feature.depends_on):  # which also rules out a cycle
            raise msgspec.ValidationError(f"feature {position + 1} depends on one that does not come before it")
        title, needs = one_line(feature.title, 120), sorted({needed - 1 for needed in feature.depends_on})
        spec = f"# {ID_SLOT}: {title}\n\n{printable(feature.spec).strip()}\n"
        drafts.append(Draft(title, with_own_words(spec, document, feature.quotes), needs))
    return drafts
