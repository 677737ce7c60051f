import pytest

from feature_loop.agents.base import Request
from feature_loop.agents.claude.agent import ClaudeAgent
from feature_loop.errors import UsageError
from feature_loop.sandboxes.network import parse_host

claude = ClaudeAgent()
KEY = {"ANTHROPIC_API_KEY": "secret"}
TOKEN = {"CLAUDE_CODE_OAUTH_TOKEN": "secret"}
BEDROCK = {"CLAUDE_CODE_USE_BEDROCK": "1"}
VERTEX = {"CLAUDE_CODE_USE_VERTEX": "1"}
FOUNDRY = {"CLAUDE_CODE_USE_FOUNDRY": "1", "ANTHROPIC_FOUNDRY_RESOURCE": "Team"}
MANTLE = {"CLAUDE_CODE_USE_MANTLE": "1", "AWS_REGION": "eu-west-1"}
ON_AWS = {"CLAUDE_CODE_USE_ANTHROPIC_AWS": "1", "AWS_REGION": "eu-west-1", "ANTHROPIC_AWS_WORKSPACE_ID": "id"}
GOOGLE_TOKENS = "oauth2.googleapis.com"


@pytest.mark.parametrize(
    ("environ", "hosts"),
    [
        ({"AWS_REGION": "eu-west-1"}, ["api.anthropic.com"]),
        ({"ANTHROPIC_BASE_URL": "https://me:secret@Gateway.test/v1"}, ["gateway.test"]),
        ({"ANTHROPIC_BASE_URL": "http://[2001:db8::1]:4000"}, ["[2001:db8::1]:4000"]),
        (
            BEDROCK | {"AWS_REGION": "eu-west-1", "ANTHROPIC_BASE_URL": "https://unused.test"},
            ["bedrock-runtime.eu-west-1.amazonaws.com", "bedrock.eu-west-1.amazonaws.com"],
        ),
        (BEDROCK | {"ANTHROPIC_BEDROCK_BASE_URL": "https://gateway.test:4000/bedrock"}, ["gateway.test:4000"]),
        (FOUNDRY | ON_AWS | MANTLE | VERTEX, ["team.services.ai.azure.com"]),
        (ON_AWS | MANTLE | VERTEX, ["aws-external-anthropic.eu-west-1.api.aws"]),
        (MANTLE | VERTEX, ["bedrock-mantle.eu-west-1.api.aws"]),
        (
            MANTLE | BEDROCK | {"ANTHROPIC_BEDROCK_BASE_URL": "https://gateway.test"},
            ["gateway.test", "bedrock-mantle.eu-west-1.api.aws"],
        ),
        (VERTEX | {"CLOUD_ML_REGION": "eu"}, ["aiplatform.eu.rep.googleapis.com", GOOGLE_TOKENS]),
        (
            VERTEX | {"CLOUD_ML_REGION": "global", "VERTEX_REGION_CLAUDE_HAIKU_4_5": "us-east5"},
            ["aiplatform.googleapis.com", "us-east5-aiplatform.googleapis.com", GOOGLE_TOKENS],
        ),
        (
            VERTEX | {"ANTHROPIC_VERTEX_BASE_URL": "https://gateway.test", "CLAUDE_CODE_SKIP_VERTEX_AUTH": "1"},
            ["gateway.test"],
        ),
    ],
)
def test_api_hosts(environ, hosts):
    assert claude.api_hosts(environ) == hosts == [str(parse_host(host)) for host in hosts]


@pytest.mark.parametrize("url", ["gateway.test", "https://*", "https://secret@a:port", "http://["])
def test_a_bad_base_url_is_named_but_not_shown(url):
    with pytest.raises(UsageError, match="ANTHROPIC_BASE_URL is not a URL") as error:
        claude.api_hosts({"ANTHROPIC_BASE_URL": url})
    assert "secret" not in str(error.value)


def test_a_bad_region_is_named():
    with pytest.raises(UsageError, match="CLOUD_ML_REGION"):
        claude.api_hosts(VERTEX | {"CLOUD_ML_REGION": "*.us"})


@pytest.mark.parametrize(
    ("environ", "cure"),
    [
        ({"ANTHROPIC_API_KEY": "", "CLAUDE_CONFIG_DIR": "/login"}, "ANTHROPIC_API_KEY.*claude setup-token"),
        (BEDROCK | KEY | {"AWS_PROFILE": "work", "AWS_ACCESS_KEY_ID": "id"}, "AWS_SECRET_ACCESS_KEY"),
        (VERTEX, "Set GOOGLE_APPLICATION_CREDENTIALS"),
        (VERTEX | {"GOOGLE_APPLICATION_CREDENTIALS": "/absent.json"}, "names no file"),
        *(
            (KEY | {"ANTHROPIC_BASE_URL": f"http://{host}:4000"}, "ANTHROPIC_BASE_URL.*host.docker.internal")
            for host in ("localhost", "127.0.0.1", "[::1]", "0.0.0.0")
        ),
    ],
)
def test_what_works_only_on_the_host_is_refused_in_a_container(environ, cure):
    assert claude.check_credentials(environ, contained=False) is None
    with pytest.raises(UsageError, match=cure):
        claude.check_credentials(environ, contained=True)


@pytest.mark.parametrize(
    "environ",
    [
        KEY,
        TOKEN,
        {"ANTHROPIC_AUTH_TOKEN": "secret", "ANTHROPIC_BASE_URL": "http://host.docker.internal:4000"},
        BEDROCK | KEY | TOKEN | {"AWS_BEARER_TOKEN_BEDROCK": "secret"},
        BEDROCK | {"AWS_ACCESS_KEY_ID": "id", "AWS_SECRET_ACCESS_KEY": "secret"},
        BEDROCK | {"CLAUDE_CODE_SKIP_BEDROCK_AUTH": "1"},
        VERTEX | {"GOOGLE_APPLICATION_CREDENTIALS": __file__},
        VERTEX | {"CLAUDE_CODE_SKIP_VERTEX_AUTH": "1"},
    ],
)
def test_good_credentials_pass_in_silence(environ):
    assert claude.check_credentials(environ, contained=True) is None


@pytest.mark.parametrize("contained", [False, True])
def test_with_a_key_and_a_subscription_it_says_which_is_billed(contained):
    notice = claude.check_credentials(KEY | TOKEN, contained)
    assert "ANTHROPIC_API_KEY will be billed" in notice
    assert "secret" not in notice


def test_the_hosts_paths_and_profiles_stay_out_of_a_container():
    paths = dict.fromkeys(["CLAUDE_CONFIG_DIR", "AWS_PROFILE", "AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"], "x")
    assert claude.credentials(BEDROCK | paths) == BEDROCK | paths
    assert claude.credentials(BEDROCK | paths, contained=True) == BEDROCK


@pytest.mark.parametrize(
    ("cloud", "key"),
    [(FOUNDRY, "ANTHROPIC_FOUNDRY_API_KEY"), (MANTLE, "AWS_BEARER_TOKEN_BEDROCK"), (ON_AWS, "ANTHROPIC_AWS_API_KEY")],
)
def test_a_clouds_key_is_required_and_passes_only_with_its_switch(cloud, key):
    with pytest.raises(UsageError, match=key):
        claude.check_credentials(cloud | KEY, contained=True)
    environ = cloud | {key: "secret"}
    assert claude.check_credentials(environ, contained=True) is None
    assert claude.credentials(environ, contained=True) == environ
    assert claude.credentials({key: "secret"}) == {}


def test_the_key_file_is_offered_only_for_vertex(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    key = {"GOOGLE_APPLICATION_CREDENTIALS": "key.json"}
    assert claude.credential_files(key) == {}
    assert claude.credential_files(VERTEX | key) == {"GOOGLE_APPLICATION_CREDENTIALS": str(tmp_path / "key.json")}
    assert claude.credentials(VERTEX | key, contained=True) == VERTEX


def test_telemetry_is_off_in_a_container():
    assert claude.invocation(Request(contained=True)).env["CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC"] == "1"
