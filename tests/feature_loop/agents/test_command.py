import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from feature_loop.agents.base import Request
from feature_loop.agents.command import TAIL_LIMIT, CommandAgent
from feature_loop.errors import UsageError


def final_message(lines):
    reader = CommandAgent(["my-agent"]).reader()
    for line in lines:
        reader.feed(line)
    assert not reader.finished
    return reader.outcome(0, "").final_message


def test_the_command_runs_as_it_was_given():
    invocation = CommandAgent(["my agent", "$(x)"]).invocation(Request("a-model", ["Read"], True, 1.0))
    assert list(invocation.argv) == ["my agent", "$(x)"]


def test_an_empty_command_names_the_setting():
    with pytest.raises(UsageError, match=r"agent\.command"):
        CommandAgent([])


def test_the_first_line_keeps_its_indentation():
    assert final_message(["", "    PLAN_COMPLETE", ""]) == "    PLAN_COMPLETE"


def test_one_overlong_line_keeps_its_end_and_is_marked():
    message = final_message(["x" * TAIL_LIMIT + "end"])
    assert (message[0], message[-3:], len(message)) == ("…", "end", TAIL_LIMIT)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.lists(st.integers(0, TAIL_LIMIT // 2), min_size=1, max_size=12))
def test_the_message_is_as_many_whole_last_lines_as_fit(lengths):
    lines = [f"{number}:" + "x" * length for number, length in enumerate(lengths)]
    message = final_message(lines)
    kept = message.count("\n") + 1
    assert message == "\n".join(lines[-kept:])
    assert len(message) <= TAIL_LIMIT
    assert kept == len(lines) or len("\n".join(lines[-kept - 1 :])) >= TAIL_LIMIT
