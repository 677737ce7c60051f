"""Which keys are hidden, what a person is told of the rest, and how a company's variables are read."""

import ssl
import sys

import pytest

from feature_loop.agents import codex
from feature_loop.agents.claude.agent import ClaudeAgent
from feature_loop.config import AgentConfig, Config, SandboxConfig
from feature_loop.errors import Trouble, UsageError
from feature_loop.git.repo import Repo
from feature_loop.project.checkouts import _spec
from feature_loop.project.project import Project
from feature_loop.sandboxes import company, key_proxy
from feature_loop.sandboxes.base import SandboxSpec
from feature_loop.sandboxes.host import HostSandbox
from orchestrator.run import preflight

KEY = "dummy-key-of-a-real-length"
WITH_KEY = {"ANTHROPIC_API_KEY": KEY}
BEDROCK = {"CLAUDE_CODE_USE_BEDROCK": "1", "AWS_BEARER_TOKEN_BEDROCK": "token"}


@pytest.fixture
def project(shop, monkeypatch):
    def make(environ, kind="docker", agent=None, **settings):
        for name, value in environ.items():
            monkeypatch.setenv(name, value)
        config = Config(sandbox=SandboxConfig(kind, hide_key=True), agent=agent or AgentConfig(), **settings)
        return Project(str(shop.root), config, "main")

    return make


@pytest.mark.parametrize(
    ("environ", "options", "said"),
    [
        ({"CLAUDE_CODE_OAUTH_TOKEN": "token"}, {}, "a subscription's token"),
        (BEDROCK | WITH_KEY, {}, "or a cloud's"),
        (WITH_KEY, {"agent": AgentConfig("command", command=("sh",))}, "only an API key of claude or codex"),
        (WITH_KEY, {"kind": "host"}, "needs a container"),
    ],
)
def test_what_cannot_be_hidden_passes_and_is_said_once(project, environ, options, said):
    opened = project(environ, **options)
    (notice,) = preflight.key_notices(opened)
    assert said in notice
    assert opened.key_routes == []


def test_no_other_variable_carries_the_key_in_and_a_copied_file_that_does_is_named(project, shop):
    (shop.root / ".env").write_text(f"KEY={KEY}\n")
    environ = WITH_KEY | {"HEADER": f"Bearer {KEY}", "OTHER": "kept"}
    opened = project(environ, agent=AgentConfig(env=tuple(environ)), copy=(".env",))

    assert opened.variables_for(opened.agents[0]) == {"OTHER": "kept"}
    assert opened.logs("any").mask(KEY) != KEY
    variable, file = preflight.key_notices(opened)
    assert variable.startswith("HEADER holds") and ".env" in file
    routes = {with_model: _spec(opened, shop.root, None, with_model, None).key_routes for with_model in (True, False)}
    assert [route.name for route in routes[True]] == ["claude"] and not routes[False]
    assert KEY not in repr(routes) + repr(key_proxy.proxy_variables(routes[True], "3129"))


@pytest.mark.parametrize(
    ("agent", "key", "base"),
    [("claude", "ANTHROPIC_API_KEY", "ANTHROPIC_BASE_URL"), ("codex", "CODEX_API_KEY", "CODEX_BASE_URL")],
)
def test_the_key_goes_to_a_gateway_that_env_names_unless_this_machine_names_another(project, agent, key, base):
    options = {"agent": AgentConfig(agent), "env": {base: "https://team.test"}}

    assert [route.url for route in project({key: KEY}, **options).key_routes] == ["https://team.test"]
    assert [route.url for route in project({base: "https://mine.test"}, **options).key_routes] == ["https://mine.test"]


def test_no_call_sends_openai_the_key_of_a_gateway_that_only_the_image_names(project, shop, tmp_path, monkeypatch):
    settings = tmp_path / "config.toml"
    monkeypatch.setattr(codex, "_IMAGE_SETTINGS", str(settings))
    sandbox = HostSandbox(SandboxSpec(Repo(shop.root), shop.root))

    def check(**environ):
        routes = project({"CODEX_API_KEY": KEY, **environ}, agent=AgentConfig("codex")).key_routes
        key_proxy.check_image(sandbox, routes)

    check()
    settings.write_text('# openai_base_url = "https://gateway.test"\n')
    check()
    settings.write_text('model = "any"\n  openai_base_url="https://gateway.test"')
    with pytest.raises(Trouble, match=r"config\.toml.*CODEX_BASE_URL"):
        check()
    check(CODEX_BASE_URL="https://gateway.test")


@pytest.mark.parametrize(
    "environ",
    [
        {"ANTHROPIC_API_KEY": 'a "secret"'},
        {"ANTHROPIC_API_KEY": "secret\nmore"},
        {"ANTHROPIC_API_KEY": "$secret"},
        WITH_KEY | {"ANTHROPIC_BASE_URL": "https://me:secret@gateway.test"},
        WITH_KEY | {"ANTHROPIC_BASE_URL": "https://gateway.test/a;secret"},
        WITH_KEY | {"ANTHROPIC_BASE_URL": "https://gateway.test:99999/secret"},
    ],
)
def test_what_the_proxy_cannot_take_is_named_but_not_shown(environ):
    with pytest.raises(UsageError, match=list(environ)[-1]) as error:
        key_proxy.check([ClaudeAgent().key_route(environ)], environ)
    assert "secret" not in str(error.value)


@pytest.mark.parametrize(("kind", "lacking"), [("docker", True), ("host", False)])
def test_an_older_config_is_told_of_the_key_only_with_containers(project, shop, kind, lacking):
    (shop.root / "ralph.yaml").write_text("verify:\nstack: false\nreview: {enabled: false}\n")
    assert ("can read its key" in str(preflight.lacking_keys_notice(project({}, kind)))) == lacking


def test_no_proxy_is_read_as_people_write_it():
    no_proxy = ".corp.test, *.Lab.test:8080 10.0.0.0/8,192.0.2.7,::1,<local>,"
    proxy = company.find_proxy({"HTTPS_PROXY": "CORP%5Calice:a%40b@proxy.test:8080/", "no_proxy": no_proxy})
    assert (proxy.host, proxy.port, proxy.login) == ("proxy.test", 8080, "CORP\\alice:a@b")
    assert "alice" not in repr(proxy)
    direct = ["corp.test", "a.corp.test", "lab.test", "10.1.2.3", "192.0.2.7", "host.docker.internal"]
    assert [host for host in [*direct, "notcorp.test", "192.0.2.8"] if not proxy.serves(host)] == direct
    assert company.find_proxy({"https_proxy": "http://proxy.test", "NO_PROXY": "*"}) is None
    assert company.find_proxy({"http_proxy": "http://packages.test:3142"}) is None


@pytest.mark.parametrize(
    "url", ["socks5://secret@proxy.test", "http://me:sec/ret@proxy.test", "http://secret@127.0.0.1:3128", "http://["]
)
def test_a_proxy_that_containers_cannot_use_is_said_but_not_shown(url, monkeypatch):
    monkeypatch.setattr(sys, "platform", "linux")
    assert company.find_proxy({"https_proxy": url}) is None
    notice = company.proxy_notice({"https_proxy": url})
    assert "connect directly" in notice and "sec" not in notice


def test_only_a_companys_own_certificates_are_taken_from_a_file(tmp_path):
    own = ssl.DER_cert_to_PEM_cert(b"the company's")
    private = own.replace("CERTIFICATE", "PRIVATE KEY")
    file = tmp_path / "bundle.pem"
    file.write_text("\ufeff" + own + private + "".join(company.public_certificates()), newline="\r\n")
    environ = {"SSL_CERT_FILE": str(file), "CURL_CA_BUNDLE": str(file), "NODE_EXTRA_CA_CERTS": "/absent.pem"}
    assert company.own_certificates(environ) == [own]
