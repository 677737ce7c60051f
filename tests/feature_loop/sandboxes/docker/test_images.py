"""Images, on a real engine. It has no route out, so what would be downloaded is a stand-in: see support/engine.py."""

import hashlib
import json
import ssl
import subprocess
import sys
import uuid

import pytest

from feature_loop.errors import UsageError
from feature_loop.sandboxes.docker import builder
from feature_loop.sandboxes.docker.downloads import versioned
from feature_loop.sandboxes.docker.engine import EngineError
from feature_loop.sandboxes.docker.images import ensure_images
from tests.support.engine import BASE_IMAGE, DEBIAN_IMAGE, NODE_IMAGE, ROOTFS

pytestmark = pytest.mark.docker

CLAUDE = {"program": "claude", "install": "npm:@anthropic-ai/claude-code"}
REGISTRY = """
import http.server, json, os

class Handler(http.server.SimpleHTTPRequestHandler):
    def guess_type(self, path):
        if not os.path.isfile(path):
            return "text/plain"
        return json.load(open(path))["mediaType"] if "/manifests/" in path else "application/octet-stream"

server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler)
print(server.server_port, flush=True)
server.serve_forever()
"""


class Project:
    def __init__(self, engine, root):
        self.engine, self.root, self.lines = engine, root, []

    def ensure(self, program="bash", install=None, **options):
        self.lines.clear()
        usual = {"image": None, "dockerfile": None, "programs": {program: install}, "report": self.lines.append}
        return ensure_images(self.engine.client, root=self.root, **usual | options)

    def refusal(self, **options):
        with pytest.raises(UsageError) as caught:
            self.ensure(**options)
        return str(caught.value)

    def dockerfile(self, *steps):
        """Unlike any other test's, so that nothing is known about its image."""
        (self.root / "ci").mkdir(exist_ok=True)
        lines = [f"FROM {BASE_IMAGE}", f"LABEL test={uuid.uuid4()}", *steps]
        (self.root / "ci" / "Agentfile").write_text("\n".join(lines))
        return "ci/Agentfile"

    def run(self, image, script):
        options = {"entrypoint": ["sh", "-ec", script], "user": "4321", "network_mode": "none", "detach": True}
        container = self.engine.client.containers.run(image, **options)
        code, output = container.wait()["StatusCode"], container.logs()
        container.remove()
        assert code == 0, output
        return output

    def saw(self, text):
        return any(text in line for line in self.lines)


@pytest.fixture
def project(engine, tmp_path):
    return Project(engine, tmp_path)


@pytest.fixture
def registry(engine, tmp_path):
    """Serves the root filesystem as team/tools:1 on the engine's loopback, and as :foreign for s390x alone."""
    folder = tmp_path / "registry" / "v2" / "team" / "tools"
    (folder / "blobs").mkdir(parents=True)
    (folder / "manifests").mkdir()

    def blob(path, kind):
        with path.open("rb") as file:
            digest = f"sha256:{hashlib.file_digest(file, 'sha256').hexdigest()}"
        (folder / "blobs" / digest).symlink_to(path)
        return {"mediaType": f"application/vnd.docker.{kind}", "size": path.stat().st_size, "digest": digest}

    layer = blob(ROOTFS, "image.rootfs.diff.tar.gzip")
    rootfs = {"type": "layers", "diff_ids": [layer["digest"]]}
    config = {"os": "linux", "architecture": engine.client.version()["Arch"], "config": {}, "rootfs": rootfs}
    (folder / "config").write_text(json.dumps(config))
    manifest = {
        "schemaVersion": 2,
        "mediaType": "application/vnd.docker.distribution.manifest.v2+json",
        "config": blob(folder / "config", "container.image.v1+json"),
        "layers": [layer],
    }
    text = json.dumps(manifest).encode()
    digest = f"sha256:{hashlib.sha256(text).hexdigest()}"
    platform = {"os": "linux", "architecture": "s390x"}
    entry = {"mediaType": manifest["mediaType"], "size": len(text), "digest": digest, "platform": platform}
    kind = "application/vnd.docker.distribution.manifest.list.v2+json"
    listing = json.dumps({"schemaVersion": 2, "mediaType": kind, "manifests": [entry]}).encode()
    pages = {"1": text, digest: text, "foreign": listing, f"sha256:{hashlib.sha256(listing).hexdigest()}": listing}
    for name, page in pages.items():
        (folder / "manifests" / name).write_bytes(page)
    argv = [sys.executable, "-c", REGISTRY]
    with engine.popen(argv, cwd=tmp_path / "registry", stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as server:
        yield f"127.0.0.1:{int(server.stdout.readline())}"
        server.kill()


def test_first_use_builds_and_second_use_only_looks(spare_engine, tmp_path):
    project = Project(spare_engine, tmp_path)
    images = project.ensure(**CLAUDE)

    for text in ("Building the work image", "Adding claude", "Building the proxy image", "Step 1/"):
        assert project.saw(text)
    assert all(len(line) <= 100 and "\n" not in line for line in project.lines)
    assert project.run(images.work, "git --version >/dev/null; claude") == b"stand-in for claude\n"
    project.run(images.proxy, "squid -v; socat -V")
    assert spare_engine.client.containers.list(all=True) == []

    methods = set()
    spare_engine.client.api.hooks["response"].append(lambda response, **_: methods.add(response.request.method))
    assert project.ensure(**CLAUDE) == images
    assert (project.lines, methods) == ([], {"GET"})


def test_an_image_that_has_everything_is_used_as_it_is(project, engine):
    engine.add_programs("ralph-test:complete", {"claude": b"#!/bin/sh\n"})
    images = project.ensure(image="ralph-test:complete", **CLAUDE)
    assert images.work == engine.client.images.get("ralph-test:complete").id


def test_a_tag_that_has_moved_is_followed(project, engine):
    for version in (b"1", b"2"):
        engine.add_programs("ralph-test:moving", {"tool": b"#!/bin/sh\nprintf " + version})
        assert project.run(project.ensure(image="ralph-test:moving").work, "tool") == version


def test_an_absent_image_is_pulled_once_though_the_credential_helper_is_missing(project, registry, monkeypatch):
    (project.root / "config.json").write_text('{"credsStore": "absent"}')
    monkeypatch.setenv("DOCKER_CONFIG", str(project.root))
    images = project.ensure(image=f"{registry}/team/tools:1")
    assert project.saw("Pulling from team/tools") and project.saw("credential helper failed")
    assert project.ensure(image=f"{registry}/team/tools:1") == images
    assert project.lines == []


def test_an_image_with_no_build_for_this_machine_is_pulled_for_the_usual_one(project, registry, monkeypatch):
    monkeypatch.setattr(builder, "_USUAL_PLATFORM", "linux/s390x")
    assert project.ensure(image=f"{registry}/team/tools:foreign").work
    assert project.saw("must emulate linux/s390x")


@pytest.mark.parametrize("name", ["team/tools:2", "Not A Name"])
def test_a_missing_image_names_the_setting(project, registry, name):
    message = project.refusal(image=f"{registry}/{name}")
    assert name in message and "could not be pulled" in message and "`sandbox.image`" in message


def test_a_dockerfile_is_rebuilt_when_a_file_beside_it_changes(project):
    dockerfile = project.dockerfile("COPY note /note")
    (project.root / "ci" / "note").write_text("one")
    first = project.ensure(dockerfile=dockerfile)
    assert project.ensure(dockerfile=dockerfile) == first

    (project.root / "ci" / "note").write_text("two")
    assert project.run(project.ensure(dockerfile=dockerfile).work, "cat /note") == b"two"


def test_the_agent_is_added_whatever_the_images_user_and_entrypoint(project):
    dockerfile = project.dockerfile("USER 1234", 'ENTRYPOINT ["false"]', 'CMD ["ignored"]')
    images = project.ensure(dockerfile=dockerfile, **CLAUDE)
    assert project.run(images.work, "! command -v npm && claude") == b"stand-in for claude\n"


def test_the_agent_is_added_at_this_machines_version_through_a_companys_network(project, engine, monkeypatch):
    """With a broken credential helper, as an expired login leaves."""
    (project.root / "claude").write_text('#!/bin/sh\necho "2.1.${ANTHROPIC_API_KEY:-7} (Claude Code)"')
    (project.root / "claude").chmod(0o755)
    (project.root / "config.json").write_text('{"credsStore": "absent", "credHelpers": {"gcr.test": "absent"}}')
    certificate = ssl.DER_cert_to_PEM_cert(b"the company's")
    (project.root / "ca.pem").write_text(certificate)
    for name, value in {
        "PATH": f"{project.root}:/usr/bin",
        "ANTHROPIC_API_KEY": "8",
        "DOCKER_CONFIG": str(project.root),
        "NODE_EXTRA_CA_CERTS": str(project.root / "ca.pem"),
        "https_proxy": "http://alice:secret@proxy.test:8080",
    }.items():
        monkeypatch.setenv(name, value)
    # This npm makes a claude that says how it was downloaded.
    npm = b"""#!/bin/sh
        mkdir -p /tmp/npm/bin && cd /tmp/npm/bin
        for package; do :; done
        printf '#!/bin/sh\\necho "%s"' "$package ${https_proxy#*@} $(sed -n 2p "$NODE_EXTRA_CA_CERTS")" >claude
        chmod 755 claude
    """
    usual = engine.client.images.get(NODE_IMAGE)
    engine.add_programs(NODE_IMAGE, {"npm": npm})
    try:
        install = versioned(CLAUDE["install"], "claude", None)
        image = project.ensure(image=BASE_IMAGE, program="claude", install=install).work
    finally:
        usual.tag(NODE_IMAGE)

    said = project.run(image, "claude").decode().split()
    assert said == ["@anthropic-ai/claude-code@>=2.1.7", "proxy.test:8080", certificate.split("\n")[1]]
    assert project.saw("credential helper failed for gcr.test")
    assert "secret" not in json.dumps([engine.client.api.history(image), engine.client.api.inspect_image(image)])
    assert versioned(CLAUDE["install"], "claude", "2.0.0") == "npm:@anthropic-ai/claude-code@2.0.0"
    assert versioned(CLAUDE["install"], "absent", None) == CLAUDE["install"]


def test_an_agent_that_only_root_can_run_counts_as_missing(project):
    dockerfile = project.dockerfile("RUN chmod 700 /root && ln -s /bin/true /root/claude", "ENV PATH=/root:$PATH")
    assert project.run(project.ensure(dockerfile=dockerfile, **CLAUDE).work, "claude") == b"stand-in for claude\n"


@pytest.mark.long
def test_the_real_claude_runs_once_it_is_added(project, engine, claude_image):
    npm = r"printf '#!/bin/sh\nmkdir -p /tmp/npm/bin; ln -s /usr/local/bin/claude /tmp/npm/bin' >/bin/npm"
    (project.root / "Dockerfile").write_text(f"FROM {claude_image}\nRUN {npm} && chmod +x /bin/npm")
    usual = engine.client.images.get(NODE_IMAGE)
    engine.client.images.build(path=str(project.root), tag=NODE_IMAGE, rm=True)
    try:
        images = project.ensure(dockerfile=project.dockerfile(), **CLAUDE)
    finally:
        usual.tag(NODE_IMAGE)
    assert b"Claude Code" in project.run(images.work, "HOME=/tmp claude --version")


def test_a_musl_image_gets_its_own_kind_of_agent_and_the_libraries(project, engine):
    engine.client.images.get(NODE_IMAGE).tag("node:22-alpine")
    dockerfile = project.dockerfile(
        r"RUN printf '#!/bin/sh\necho musl libc >&2; exit 1' >/usr/bin/ldd",
        r"RUN printf '#!/bin/sh\necho $* >/asked' >/usr/bin/apk && chmod +x /usr/bin/apk",
    )
    images = project.ensure(dockerfile=dockerfile, **CLAUDE)
    assert project.run(images.work, "[ $USE_BUILTIN_RIPGREP = 0 ]; cat /asked").endswith(b"libstdc++ ripgrep\n")

    # Break the Node image for musl, to see that it is the one in use.
    engine.add_programs("node:22-alpine", {"npm": b"#!/bin/sh\necho the npm for musl; exit 1"})
    assert "the npm for musl" in project.refusal(dockerfile=dockerfile, program="other", install="npm:other")


def test_git_is_added_with_the_images_package_manager(project):
    dockerfile = project.dockerfile(
        "RUN mv /usr/bin/git /opt/git",
        r"""RUN printf '#!/bin/sh\ncase "$*" in install*git) cp /opt/git /usr/bin ;; esac' >/usr/bin/apt-get""",
        "RUN chmod +x /usr/bin/apt-get",
        "USER 1234",
    )
    assert b"git version" in project.run(project.ensure(dockerfile=dockerfile).work, "git --version")


@pytest.mark.parametrize(
    ("step", "options", "cause"),
    [
        ("RUN rm /usr/bin/git", {}, "Could not add git"),
        ("RUN rm /usr/bin/git && ln -sf /bin/true /usr/bin/apt-get", {}, "`git` does not run"),
        ("RUN rm /bin/sh", {}, "`sh` does not start"),
        ("ENV PATH=/usr/bin", CLAUDE, "`claude` does not run"),
        ("", {"program": "other", "install": "npm:other"}, "npm error 404"),
        ("", {"program": "my-agent"}, "`my-agent` does not run"),
        ("", {"program": "/etc/passwd"}, "`/etc/passwd` does not run"),
    ],
)
def test_an_image_that_cannot_be_completed_is_refused_every_time(project, step, options, cause):
    dockerfile = project.dockerfile(step)
    for _ in range(2):
        message = project.refusal(dockerfile=dockerfile, **options)
        assert cause in message and "`sandbox.dockerfile`" in message


@pytest.mark.parametrize("program", ["./agent.sh", "tools/agent", "/work/agent", "false"])
def test_a_command_agent_is_not_run_and_may_be_in_the_repository(project, engine, program):
    assert project.ensure(image=BASE_IMAGE, program=program).work == engine.client.images.get(BASE_IMAGE).id


def test_a_failing_build_shows_the_end_of_its_output(project, engine):
    before = set(engine.client.containers.list(all=True))
    message = project.refusal(dockerfile=project.dockerfile("RUN seq -f 'line %g.' 100 >&2; exit 3"))
    assert message.startswith("ci/Agentfile did not build") and "code: 3" in message and "RUN seq" in message
    assert "line 100." in message and "line 1." not in message and "\x1b" not in message
    assert set(engine.client.containers.list(all=True)) <= before


def test_a_dockerfile_that_is_missing_or_malformed(project):
    assert "`sandbox.dockerfile`" in project.refusal(dockerfile="nowhere/Dockerfile")
    assert "NONSENSE" in project.refusal(dockerfile=project.dockerfile("NONSENSE here"))


@pytest.mark.long
def test_a_bundled_image_that_cannot_get_its_packages(spare_engine, tmp_path):
    project = Project(spare_engine, tmp_path)
    dockerfile = project.dockerfile("RUN rm /usr/bin/socat && ln -sf /bin/false /usr/bin/apt-get")
    spare_engine.client.api.tag(project.ensure(dockerfile=dockerfile).work, DEBIAN_IMAGE)
    spare_engine.client.images.remove(spare_engine.client.images.list("ralph-proxy")[0].tags[0])

    message = project.refusal(image=BASE_IMAGE)
    assert "proxy image did not build" in message and "can download" in message


def test_an_engine_that_dies_in_a_build_is_named(spare_engine, tmp_path):
    project = Project(spare_engine, tmp_path)
    dockerfile = project.dockerfile("RUN sleep infinity")

    with pytest.raises(EngineError, match="stopped answering"):
        project.ensure(dockerfile=dockerfile, report=lambda line: "RUN sleep" in line and spare_engine.kill())
