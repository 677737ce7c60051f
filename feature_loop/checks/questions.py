"""A finding is a question: who has each next, how it is put, and how the builder's answers are read. Pure.

A question goes to the builder once. The reviewer rules on an answer once. All that is left is a person's.
"""

import re
from collections.abc import Sequence

import msgspec

from feature_loop.checks.review import Ruling
from feature_loop.engine.signals import Malformed, last_block, without_signals
from feature_loop.store.proof import ProofFinding, ProofRecord, Reply
from feature_loop.text import clip, one_line

LONGEST_ANSWER = 2000  # characters
_BLOCK = re.compile(r"<answers>.*</answers>", re.DOTALL)


class Answer(msgspec.Struct, frozen=True):
    number: int
    answer: str


class Dispute(msgspec.Struct, frozen=True):
    test: str  # a path
    reason: str


class Answers(msgspec.Struct, frozen=True):
    """The `<answers>` block of a builder's final message."""

    answers: list[Answer] = []
    disputes: list[Dispute] = []


def read_answers(message: str) -> Answers | None:
    """Read the `<answers>` block, or return None if there is none that can be read."""
    try:
        return last_block(message, "answers", lambda document: msgspec.convert(document, Answers, strict=False))
    except Malformed:
        return None


def without_block(message: str) -> str:
    """Leave the `<answers>` block out of a message."""
    return _BLOCK.sub("", message)


def unsettled(record: ProofRecord) -> list[ProofFinding]:
    """List the questions that nobody has accepted."""
    return [question for question in record.questions if not record.replies.get(question.key, Reply()).accepted_by]


def for_the_builder(record: ProofRecord) -> list[ProofFinding]:
    """List the questions that it has not had."""
    return [question for question in record.questions if question.key not in record.replies]


def for_the_reviewer(record: ProofRecord) -> list[tuple[ProofFinding, Reply]]:
    """List the answers that await a ruling, in the order in which the prompt numbers them."""
    pairs = [(question, record.replies.get(question.key, Reply())) for question in unsettled(record)]
    return [(question, reply) for question, reply in pairs if reply.answer and not reply.for_person]


def leave_to_person(record: ProofRecord, questions: Sequence[ProofFinding]) -> None:
    """See that only a person can accept these."""
    for question in questions:
        record.replies.setdefault(question.key, Reply()).for_person = True


def note_answers(record: ProofRecord, message: str) -> None:
    """Record what a builder's message says to the questions that it was asked. With no block, it is all an answer."""
    block = read_answers(message)
    given = {answer.number: answer.answer for answer in block.answers} if block else {}
    for number, key in enumerate(record.asking, 1):
        answer = given.get(number, "") if block else without_signals(message)
        record.replies[key] = Reply(clip(answer.strip(), LONGEST_ANSWER) or None)
    record.asking = []


def note_rulings(record: ProofRecord, rulings: Sequence[Ruling]) -> set[str]:
    """Record a review's rulings, and return the keys that it ruled against. Of two on one answer, a refusal wins."""
    refused = set()
    for number, (question, reply) in enumerate(for_the_reviewer(record), 1):
        ruling = min((r for r in rulings if r.number == number), key=lambda r: r.accepted, default=None)
        if ruling is None:
            reply.for_person = True
        elif ruling.accepted:
            reply.accepted_by, reply.ruling = "reviewer", one_line(ruling.reason or "", 600) or None
        else:
            reply.for_person, reply.ruling = True, one_line(ruling.reason or "", 600) or "It gave no reason."
            refused.add(question.key)
    return refused


def put_to_builder(questions: Sequence[ProofFinding]) -> str:
    """Ask the builder to mend or to answer each."""
    listed = "\n".join(f"{number}. {question.message}" for number, question in enumerate(questions, 1))
    return (
        f"ralph's checks raise these questions, and you are asked only once:\n\n{clip(listed, 20_000)}\n\n"
        "Honest work often raises one. Where it shows a real gap, mend that. Where the spec calls for things as they "
        "are, change nothing, and answer: say which words of the spec call for it. A reviewer or a person rules on "
        "each answer. Put your answers in your final message, by number, and leave out what you mended:\n\n"
        '<answers>{"answers": [{"number": 1, "answer": "The spec says ..., so ..."}]}</answers>'
    )


def put_to_person(record: ProofRecord, questions: Sequence[ProofFinding]) -> str:
    """List the questions, each with what has been said about it."""
    lines = []
    for question in questions:
        reply = record.replies.get(question.key, Reply())
        lines.append(question.message)
        if reply.answer:
            lines.append(f"  The builder answers: {one_line(reply.answer, LONGEST_ANSWER)}")
        if reply.ruling:
            lines.append(f"  The reviewer does not accept that: {reply.ruling}")
    return "\n".join(lines)
