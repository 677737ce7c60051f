"""`sandbox.hide_key`, and a company's proxy and certificates. Every address here is a server that these tests start."""

import json
import uuid
from dataclasses import replace

import pytest

from feature_loop.agents.claude.agent import ClaudeAgent
from feature_loop.agents.codex import CodexAgent
from feature_loop.sandboxes.docker import containers
from feature_loop.sandboxes.docker.egress import Egress
from feature_loop.sandboxes.docker.engine import remove_labelled
from feature_loop.sandboxes.key_proxy import DUMMY
from tests.support import company as servers
from tests.support.company import FAR_MODEL, FIRST_WORDS, GATEWAY, MISNAMED_MODEL, MODEL, PASSWORD, PROXY, PROXY_PORT
from tests.support.engine import BASE_IMAGE
from tests.support.shop import until

pytestmark = pytest.mark.docker

A = "FEAT-001-cart"
KEY, TOKEN, CODEX_KEY = (f"dummy-{name}-that-only-the-proxy-has" for name in ("key", "token", "codex"))
# Prints the files that hold a text: every environment, and all that is not the image's own.
SEARCH = 'grep -rlsF -D skip -e "$0" /proc/[0-9]*/environ /work /home /ralph /tmp /var/tmp /run /etc /dev/shm'


@pytest.fixture
def company(engine, tmp_path_factory):
    with servers.running(engine, tmp_path_factory.mktemp("company")) as running:
        yield running


@pytest.fixture
def behind(engine, monkeypatch):
    """Starts an Egress, and returns a function that runs a line of shell behind it, as the agent."""
    labels = {"ralph.test.keys": uuid.uuid4().hex}

    def start(hosts, routes, **variables):
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        egress = Egress(engine.client, BASE_IMAGE, f"keys-{uuid.uuid4().hex[:8]}", labels, hosts, routes=routes)
        egress.start()
        options = {"network_mode": egress.network_mode, "labels": labels}
        env = egress.env | egress.model_env | {"CURL_CA_BUNDLE": "/etc/ssl/certs/ca-certificates.crt"}
        agent = containers.start(engine.client, BASE_IMAGE, ["sleep", "infinity"], environment=env, **options)
        return lambda line: agent.exec_run(["sh", "-c", line]).output.decode()

    yield start
    remove_labelled(engine.client, labels)


@pytest.mark.real_agent
def test_the_model_gets_the_key_and_nothing_in_the_agents_container_holds_it(contained, claude_image, company):
    shop, client = contained, contained.engine.client
    shop.add(A)
    shop.configure(
        sandbox={"image": claude_image, "hide_key": True, "allow_hosts": ["model.company.test:18443"]},
        agent={"env": ["ANTHROPIC_API_KEY", "THE_SAME"]},
        setup=f"curl -fsS {FAR_MODEL}/from-setup",
    )
    shop.env |= {"ANTHROPIC_API_KEY": KEY, "THE_SAME": f"Bearer {KEY}", "CLAUDE_CODE_OAUTH_TOKEN": KEY[::-1]}
    shop.env |= {"ANTHROPIC_BASE_URL": MODEL, "CLAUDE_CODE_MAX_RETRIES": "0"}
    shop.env |= {"NODE_EXTRA_CA_CERTS": company.ca, "https_proxy": PROXY}

    run = shop.start("orchestrator", "--no-wait")
    transcript = shop.root / ".ralph/logs" / A / "transcript.log"
    until(lambda: run.poll() is not None or (transcript.exists() and FIRST_WORDS in transcript.read_text()))
    company.finish_reply()
    shop.wait_for_hold(A, run)

    parts = {container.name.rpartition("-")[2]: container for container in client.containers.list(filters={"name": A})}
    keys, _proxy, relay = (parts.pop(role) for role in ("keys", "proxy", "relay"))
    (agent,) = parts.values()

    def holders(container, text):
        # As each user that has a process there, since no other may read its environment.
        owner = (shop.worktree(A) / "held.flag").stat()
        users = (f"{owner.st_uid}:{owner.st_gid}", "65534:65534")
        found = (container.exec_run(["sh", "-c", SEARCH, text], user=user).output.decode() for user in users)
        return "".join(found).split()

    assert (shop.worktree(A) / "held.flag").read_text() == f"key={DUMMY}\n"
    assert any(path.endswith("/environ") for path in holders(agent, DUMMY)) and holders(keys, KEY)
    for secret in (KEY, KEY[::-1], "alice:"):
        assert holders(agent, secret) == []
        assert secret not in json.dumps([agent.attrs, relay.attrs])
    assert all(mount["Destination"].startswith(("/work", "/home", "/ralph", "/etc")) for mount in agent.attrs["Mounts"])
    assert KEY.encode() not in keys.logs()
    files = [file for file in shop.root.parent.rglob("*") if file.is_file()]
    assert [file for file in files if KEY.encode() in file.read_bytes()] == []

    run.terminate()
    output = run.communicate()[0]
    assert output.count("THE_SAME") == 1 and KEY not in output and PASSWORD not in output
    heard = {(request["path"], request.get("x-api-key")) for request in company.heard("model")}
    assert heard == {("/team/from-setup", None), ("/team/v1/messages?beta=true", KEY)}
    assert shop.leftovers() == []


def test_behind_a_companys_proxy_each_key_goes_only_to_its_own_models_calls(behind, company):
    claude = ClaudeAgent().key_route({"ANTHROPIC_AUTH_TOKEN": TOKEN, "ANTHROPIC_BASE_URL": f"{FAR_MODEL}/"})
    codex = CodexAgent().key_route({"CODEX_API_KEY": CODEX_KEY, "CODEX_BASE_URL": MODEL})
    misnamed = replace(claude, name="misnamed", url=MISNAMED_MODEL, url_variable="MISNAMED")
    run = behind(
        ["site.company.test", f"{GATEWAY}:{PROXY_PORT}"],
        [claude, codex, misnamed],
        ANTHROPIC_AUTH_TOKEN=f"{TOKEN}\r\n",
        CODEX_API_KEY=CODEX_KEY,
        SSL_CERT_FILE=company.ca,
        HTTPS_PROXY=PROXY,
        NO_PROXY="localhost, 172.16.0.0/12",
    )
    models, elsewhere = "$ANTHROPIC_BASE_URL/v1/models", "http://site.company.test"

    assert run(f"curl -s -H 'Authorization: Bearer {DUMMY}' {models}") == "model"
    assert run(f"curl -s -H 'Host: site.company.test' {models}") == "model"
    assert run(f"curl -s --request-target {elsewhere}/claude/v1/models {models}") == "model"
    assert run(f"curl -sL {models}?moved={elsewhere}/moved") == "proxy"
    assert run("curl -s $CODEX_BASE_URL/models") == "model"
    for path in ("v1/files", "v1/messages/batches", "v1/models/../../../admin"):
        assert "only to calls of the model" in run(f"curl -s --path-as-is $ANTHROPIC_BASE_URL/{path}")
    assert "does not trust its certificate" in run("curl -s $MISNAMED/v1/models")
    heard = [(request["host"], urlpath(request), request["authorization"]) for request in company.heard("model")]
    assert heard == [
        *4 * [("model.company.test:18443", "/team/v1/models", f"Bearer {TOKEN}")],
        ("host.docker.internal:18443", "/team/models", f"Bearer {CODEX_KEY}"),
    ]

    status = "curl -s -m 20 -o /dev/null -w '%{http_code}'"
    assert run(f"{status} http://other.company.test/") == "403"
    assert run(f"{status} http://{GATEWAY}:{PROXY_PORT}/direct") == "407"  # as a server, so with no login
    asked = {request["path"] for request in company.heard("proxy")}
    assert asked == {"model.company.test:18443", "misnamed.company.test:18443", f"{elsewhere}/moved", "/direct"}
    assert "dummy" not in json.dumps(company.heard("proxy"))


def test_on_an_open_network_the_key_stays_hidden_and_an_unknown_authority_gets_nothing(behind, company):
    routes = [ClaudeAgent().key_route({"ANTHROPIC_API_KEY": KEY, "ANTHROPIC_BASE_URL": MODEL})]
    run = behind(["*"], routes, ANTHROPIC_API_KEY=KEY)
    assert "does not trust its certificate" in run("curl -s $ANTHROPIC_BASE_URL/v1/models")
    assert run(f"curl -sk {MODEL}/direct") == "model"

    run = behind(["*"], routes, SSL_CERT_FILE=company.ca, https_proxy=PROXY)
    assert run("curl -s $ANTHROPIC_BASE_URL/v1/models http://any.company.test:8080/") == "modelproxy"
    assert "alice" not in run("env")
    heard = [(request["path"], request.get("x-api-key")) for request in company.heard("model")]
    assert heard == [("/team/direct", None), ("/team/v1/models", KEY)]


def urlpath(request):
    return request["path"].partition("?")[0]
