"""The real program, with ralph's command line, against a scripted model."""

import json
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from feature_loop.agents.base import Outcome, Request
from feature_loop.agents.claude.agent import ClaudeAgent
from feature_loop.agents.claude.hooks import default_hooks
from tests.support import model_server
from tests.support.model_server import ModelServer, bad_key, bash, in_order, overloaded, usage_limit, write
from tests.support.real_claude import claude_env

pytestmark = pytest.mark.real_agent

DEADLINE_SECONDS = 60
COMMIT = "git add -A && git commit -m work"
NO_OAUTH = "OAuth authentication is currently not allowed for this organization."


def bad_request(message, **details):
    return model_server.HttpError(400, "invalid_request_error", message, details=details)


class Workspace:
    """A new repository and a new home."""

    def __init__(self, root: Path, server: ModelServer, *, subscription: bool = False) -> None:
        self.env = claude_env(server.url, root / "agent-home", subscription=subscription)
        self.repo = root / "repo"
        self.repo.mkdir()
        self.git("init")
        self.git("config", "user.name", "Test")
        self.git("config", "user.email", "test@example.com")

    def git(self, *args: str) -> str:
        return subprocess.check_output(["git", *args], cwd=self.repo, env=self.env, text=True, stderr=subprocess.PIPE)

    def call(self, request: Request, prompt: str = "Do the work.", *, stop_when_finished: bool = False) -> Outcome:
        agent = ClaudeAgent()
        invocation, reader = agent.invocation(request), agent.reader()
        pipe = subprocess.PIPE
        env = {**self.env, **invocation.env}
        with subprocess.Popen(
            invocation.argv, cwd=self.repo, env=env, stdin=pipe, stdout=pipe, stderr=pipe, encoding="utf-8"
        ) as process:
            watchdog = threading.Timer(DEADLINE_SECONDS, process.kill)
            watchdog.start()
            try:
                process.stdin.write(prompt)
                process.stdin.close()
                for line in process.stdout:
                    reader.feed(line.rstrip("\n"))
                    if stop_when_finished and reader.finished:
                        return reader.outcome(None, "")
                stderr = process.stderr.read()
                return reader.outcome(process.wait(), stderr)
            finally:
                watchdog.cancel()
                process.kill()


def test_on_the_host_it_can_write_and_commit(tmp_path):
    with ModelServer(in_order(write("hello.txt", "hello\n"), bash(COMMIT), "Done.")) as server:
        workspace = Workspace(tmp_path, server)
        outcome = workspace.call(Request(), "Say hello.")

    assert (outcome.final_message, outcome.error, outcome.denied_tools) == ("Done.", None, ())
    assert workspace.git("show", "HEAD:hello.txt") == "hello\n"
    assert [(request.prompt, request.turns) for request in server.requests] == [("Say hello.", n) for n in range(3)]
    assert outcome.input_tokens == 3 * model_server.INPUT_TOKENS
    assert outcome.output_tokens == 3 * model_server.OUTPUT_TOKENS
    assert outcome.cost_usd > 0


def test_narrow_allowed_tools_are_all_that_it_gets(tmp_path):
    script = in_order([write("hello.txt", "hello\n"), bash("git add -A")], bash("git tag v1"), bash(COMMIT), "Done.")
    with ModelServer(script) as server:
        workspace = Workspace(tmp_path, server)
        outcome = workspace.call(Request(allowed_tools=["Bash(git add:*)", "Bash(git commit:*)"]))

    assert (outcome.error, outcome.denied_tools) == (None, ("Bash",))
    assert "approval" in server.requests[2].tool_results[0]
    assert workspace.git("show", "HEAD:hello.txt") == "hello\n"


def test_read_only_takes_the_edit_tools_away(tmp_path):
    with ModelServer(in_order(write("hello.txt", "hello\n"), "Done.")) as server:
        workspace = Workspace(tmp_path, server)
        workspace.call(Request(read_only=True))

    assert {tool["name"] for tool in server.requests[0].body["tools"]} & {"Read", "Write", "Edit"} == {"Read"}
    assert not (workspace.repo / "hello.txt").exists()


def test_the_task_is_restated_after_compaction(tmp_path):
    full = model_server.HttpError(400, "invalid_request_error", "prompt is too long: 210000 tokens > 200000 maximum")
    replies = iter([bash("true"), bash("true"), full])
    with ModelServer(lambda _conversation: next(replies, "<summary>Work goes on.</summary>")) as server:
        request = Request(hooks=default_hooks("Don't expand ${CLAUDE_PROJECT_DIR}."))
        Workspace(tmp_path, server).call(request)

    restated = ["Don't expand ${CLAUDE_PROJECT_DIR}." in json.dumps(request.body) for request in server.requests]
    assert (restated[0], restated[-1]) == (False, True)


def test_values_that_look_like_options_stay_values(tmp_path):
    with ModelServer(in_order(bash("git add -A"), "Done.")) as server:
        request = Request(model="--version", allowed_tools=["--help"])
        outcome = Workspace(tmp_path, server).call(request)

    assert server.requests[0].model == "--version"
    assert (outcome.final_message, outcome.denied_tools) == ("Done.", ("Bash",))


def test_the_budget_ends_an_endless_call(tmp_path):
    with ModelServer(lambda _conversation: bash("true")) as server:
        outcome = Workspace(tmp_path, server).call(Request(budget_usd=0.00001))

    assert "budget" in outcome.error
    assert outcome.fault is None
    assert len(server.requests) == 1


def test_a_bad_key_is_known_at_the_first_retry(tmp_path):
    with ModelServer(in_order(bad_key())) as server:
        workspace = Workspace(tmp_path, server)
        workspace.env["CLAUDE_CODE_MAX_RETRIES"] = "10"
        outcome = workspace.call(Request(), stop_when_finished=True)

    assert outcome.fault.kind == "authentication"
    assert len(server.requests) <= 2


def test_a_usage_limit_comes_with_its_reset_time(tmp_path):
    resets_at = int(time.time()) + 3600
    with ModelServer(in_order(usage_limit(resets_at))) as server:
        outcome = Workspace(tmp_path, server, subscription=True).call(Request())

    assert (outcome.fault.kind, outcome.fault.resets_at) == ("usage_limit", resets_at)


@pytest.mark.parametrize(
    ("error", "kind"),
    [
        (bad_key(), "authentication"),
        (overloaded(), "overload"),
        (model_server.HttpError(404, "not_found_error", "model: nonesuch"), "unknown_model"),
        (bad_request("You have reached your specified API usage limits. You will regain access later."), "billing"),
        (bad_request("You're out of extra usage."), "billing"),
        (bad_request("This organization has been disabled."), "billing"),
        (model_server.HttpError(402, "billing_error", "Payment is due."), "billing"),
        (model_server.HttpError(403, "permission_error", NO_OAUTH), "billing"),
        (bad_request("Too old.", details={"error_code": "claude_code_version_too_old"}), "outdated"),
        (bad_request("Output blocked by content filtering policy"), None),
    ],
)
def test_a_provider_error_is_a_fault(tmp_path, error, kind):
    with ModelServer(in_order(error)) as server:
        outcome = Workspace(tmp_path, server).call(Request())

    assert outcome.error
    assert (outcome.fault and outcome.fault.kind) == kind


def test_conversations_run_side_by_side(tmp_path):
    names = ["one", "two"]
    both_asking = threading.Barrier(len(names), timeout=DEADLINE_SECONDS)

    def echo(conversation):
        both_asking.wait()
        return conversation.prompt

    with ModelServer(echo) as server, ThreadPoolExecutor() as pool:
        workspaces = [Workspace(tmp_path / name, server) for name in names]
        outcomes = list(pool.map(lambda workspace, name: workspace.call(Request(), name), workspaces, names))

    assert [outcome.final_message for outcome in outcomes] == names


@pytest.mark.parametrize("key", ["ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"])
def test_the_key_that_ralph_names_is_the_one_sent(tmp_path, key):
    with ModelServer(lambda call: call.headers.get("authorization") or call.headers["x-api-key"]) as server:
        workspace = Workspace(tmp_path, server, subscription=True)
        workspace.env[key] = "dummy-key"
        assert workspace.call(Request()).final_message.endswith("dummy-key")
    assert f"{key} will be billed" in ClaudeAgent().check_credentials(workspace.env, contained=False)
