import pytest

from feature_loop.agents.base import Request
from feature_loop.agents.claude.agent import ClaudeAgent
from feature_loop.errors import UsageError

ALWAYS = [
    *("claude", "-p", "--output-format", "stream-json", "--verbose"),
    *("--exclude-dynamic-system-prompt-sections", "--no-session-persistence"),
]
ACCEPT_EDITS = ["--permission-mode", "acceptEdits"]
AWS = {"AWS_REGION": "us-east-1", "AWS_SECRET_ACCESS_KEY": "secret"}
GOOGLE = {"CLOUD_ML_REGION": "global", "VERTEX_REGION_CLAUDE_4_5_SONNET": "us-east5"}


def without_tool_list(request):
    return [word for word in ClaudeAgent().invocation(request).argv if not word.startswith("--disallowedTools=")]


@pytest.mark.parametrize(
    ("call", "options"),
    [
        (Request(), [*ACCEPT_EDITS, "--allowedTools=Bash"]),
        (Request(contained=True), ["--dangerously-skip-permissions"]),
        (Request(allowed_tools=["Read"], contained=True), [*ACCEPT_EDITS, "--allowedTools=Read"]),
        (
            Request(allowed_tools=["Read", "Bash(git add:*)"]),
            [*ACCEPT_EDITS, "--allowedTools=Read", "--allowedTools=Bash(git add:*)"],
        ),
        (
            Request(model="haiku", budget_usd=2.5, contained=True),
            ["--model=haiku", "--max-budget-usd=2.5", "--dangerously-skip-permissions"],
        ),
    ],
)
def test_the_command_line(call, options):
    assert without_tool_list(call) == [*ALWAYS, *options]


def test_permissions_are_skipped_on_the_host_but_not_for_root(monkeypatch):
    request = Request(skip_permissions=True, allowed_tools=["Read"])
    monkeypatch.setattr("os.getuid", lambda: 1000)
    assert without_tool_list(request) == [*ALWAYS, "--dangerously-skip-permissions"]
    monkeypatch.setattr("os.getuid", lambda: 0)
    assert (
        "--dangerously-skip-permissions"
        in ClaudeAgent().invocation(Request(None, (), True, skip_permissions=True)).argv
    )
    with pytest.raises(UsageError, match=r"root.*--skip-permissions"):
        ClaudeAgent().invocation(request)


def test_a_tool_that_the_user_allows_is_not_taken_away():
    assert "Monitor" in " ".join(ClaudeAgent().invocation(Request()).argv)
    argv = ClaudeAgent().invocation(Request(allowed_tools=["Monitor"])).argv
    assert [word for word in argv if "Monitor" in word] == ["--allowedTools=Monitor"]


def test_a_spent_budget_is_not_taken_for_no_budget():
    assert "--max-budget-usd=0.0" in ClaudeAgent().invocation(Request(budget_usd=0.0)).argv


def test_background_tasks_and_updates_are_off():
    env = ClaudeAgent().invocation(Request()).env
    assert env == {"CLAUDE_CODE_DISABLE_BACKGROUND_TASKS": "1", "DISABLE_AUTOUPDATER": "1"}


def test_credentials_are_its_own_variables_that_have_a_value():
    own = {"CLAUDE_CODE_OAUTH_TOKEN": "token", "ANTHROPIC_BASE_URL": "url", "ANTHROPIC_DEFAULT_OPUS_MODEL": "opus"}
    others = {"ANTHROPIC_API_KEY": "", "ANTHROPIC_ADMIN_KEY": "secret", "CLAUDECODE": "1"}
    assert ClaudeAgent().credentials(own | others) == own


@pytest.mark.parametrize(("switch", "cloud"), [("CLAUDE_CODE_USE_BEDROCK", AWS), ("CLAUDE_CODE_USE_VERTEX", GOOGLE)])
def test_cloud_credentials_pass_only_with_their_switch_on(switch, cloud):
    assert ClaudeAgent().credentials(AWS | GOOGLE | {switch: "1"}) == cloud | {switch: "1"}
    assert ClaudeAgent().credentials(AWS | GOOGLE | {switch: "0"}) == {}
