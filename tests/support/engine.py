"""A real container engine in namespaces of its own: it has no route out, and leaves the machine's network alone."""

import contextlib
import io
import json
import os
import shutil
import signal
import subprocess
import tarfile
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import docker
import psutil
import pytest

from tests.support.real_claude import claude_bin_dir

ROOTFS = Path(__file__).resolve().parents[2] / ".tools" / "engine" / "rootfs.tar"
SERVICES_ROOTFS = ROOTFS.with_name("services.tar")
BASE_IMAGE = "ralph-test:base"
CLAUDE_IMAGE = "ralph-test:claude"
# What the Dockerfiles in templates/docker start from.
DEBIAN_IMAGE = "debian:bookworm-slim"
NODE_IMAGE = "node:22-bookworm-slim"

_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_PROGRAMS = ("dockerd", "tini", "ip", "iptables", "unshare", "nsenter")
_PATIENCE = 120
_GIVEN = os.environ.get("RALPH_TEST_ENGINE")  # the address of the engine to use instead

# Stdin closes when pytest ends, however it ends, and the engine follows. Process 1 is this namespace's own tini.
_BOOT = """
mount --make-rshared /; mount -t tmpfs tmpfs /run
(read -r _ || kill -TERM 1) <&0 &
exec tini -- dockerd "$@"
"""

# Nothing can be downloaded here, so the stand-in for the Node image has package managers that pretend.
_PRETEND = b"#!/bin/sh\n"
_NPM = b"""#!/bin/sh
case "$*" in *@anthropic-ai/claude-code*) ;; *) echo "npm error 404 Not Found: $*" >&2; exit 1 ;; esac
while [ "$1" != --prefix ]; do shift; done
mkdir -p "$2/bin" "$2/lib"
printf '#!/bin/sh\\necho stand-in for claude\\n' >"$2/lib/claude.exe"
chmod 755 "$2/lib/claude.exe"
ln -s ../lib/claude.exe "$2/bin/claude"
"""


class Engine:
    """Its data, its network and the programs from `popen` last until `close`, so it can be started again."""

    gateway = "172.17.0.1"
    client: docker.DockerClient

    def __init__(self) -> None:
        # Not under tmp_path: the path of a socket has room for about a hundred bytes.
        self._folder = Path(tempfile.mkdtemp(prefix="ralph-test-", dir="/tmp"))
        self._folder.chmod(0o755)
        self.url = f"unix://{self._folder}/docker.sock"
        self._daemon: subprocess.Popen[bytes] | None = None
        self._programs: list[subprocess.Popen[Any]] = []
        self._network = subprocess.Popen(
            ["unshare", "--net", "sh", "-ec", "ip link set lo up; echo ready; exec cat"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={"PATH": _PATH},
            start_new_session=True,
        )
        # Until then the process may still be in the machine's network.
        assert self._network.stdout and self._network.stdout.readline() == b"ready\n", "No network namespace."
        self._enter = [str(shutil.which("nsenter", path=_PATH)), f"--net=/proc/{self._network.pid}/ns/net"]

    def start(self) -> None:
        """Returns when the engine answers. Does nothing if it is running."""
        if self._daemon:
            return
        folder = self._folder
        # These name processes of the last namespace, whose ids are now given out again.
        shutil.rmtree(folder / "x", ignore_errors=True)
        (folder / "pid").unlink(missing_ok=True)
        (folder / "daemon.json").write_text(json.dumps({"deprecated-key-path": f"{folder}/key.json"}))
        options = {
            "config-file": folder / "daemon.json",
            "host": self.url,
            "data-root": folder / "data",
            "exec-root": folder / "x",
            "pidfile": folder / "pid",
            "cgroup-parent": folder.name,
            "storage-driver": "overlay2",
            "bip": f"{self.gateway}/16",
        }
        unshare = ["unshare", "--mount", "--pid", "--fork", "--mount-proc", "--kill-child"]
        with (folder / "log").open("ab") as log:
            self._daemon = subprocess.Popen(
                [*self._enter, *unshare, "bash", "-ec", _BOOT, "boot", *(f"--{k}={v}" for k, v in options.items())],
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                env={"PATH": _PATH},
                start_new_session=True,
            )
        deadline = time.monotonic() + _PATIENCE
        while self._daemon.poll() is None and time.monotonic() < deadline:
            with contextlib.suppress(docker.errors.DockerException):
                self.client = docker.DockerClient(self.url, timeout=_PATIENCE)
                return
            time.sleep(0.05)
        self.kill()
        raise RuntimeError(f"The engine did not start:\n{(folder / 'log').read_text()[-3000:]}")

    def stop(self) -> None:
        """An orderly shutdown."""
        self._end(signal.SIGTERM)

    def kill(self) -> None:
        """A crash, which takes every container with it."""
        self._end(signal.SIGKILL)

    def restart(self) -> None:
        self.stop()
        self.start()

    def popen(self, argv: Sequence[str | Path], **options: Any) -> subprocess.Popen[Any]:
        """Runs a program of this machine on "the engine's host". Bridge containers reach it at `gateway`."""
        self._programs.append(subprocess.Popen([*self._enter, *argv], **options))
        return self._programs[-1]

    def close(self) -> None:
        self.kill()
        for process in [*self._programs, self._network]:
            process.kill()
            process.wait()
        for group in list(Path("/sys/fs/cgroup").rglob(self._folder.name)):
            for folder, _, _ in os.walk(group, topdown=False):
                with contextlib.suppress(OSError):
                    Path(folder).rmdir()
        shutil.rmtree(self._folder)

    def add_programs(
        self, tag: str, programs: dict[str, bytes | Path], base: str = BASE_IMAGE, changes: Sequence[str] = ()
    ) -> None:
        """Makes an image: the base, with these in /usr/local/bin, and changed by these lines of a Dockerfile."""
        container = self.client.containers.create(base)
        with tempfile.TemporaryFile(dir=self._folder) as archive:
            with tarfile.open(fileobj=archive, mode="w") as tar:
                for name, content in programs.items():
                    with content.open("rb") if isinstance(content, Path) else io.BytesIO(content) as source:
                        entry = tarfile.TarInfo(name)
                        entry.mode, entry.size = 0o755, source.seek(0, os.SEEK_END)
                        source.seek(0)
                        tar.addfile(entry, source)
            archive.seek(0)
            container.put_archive("/usr/local/bin", archive)
        container.commit(*tag.split(":"), changes="\n".join(changes) or None)
        container.remove()

    def _end(self, how: signal.Signals) -> None:
        if not self._daemon:
            return
        # Signal the namespace's init, not `unshare`, which then ends only when everything inside has.
        with contextlib.suppress(psutil.NoSuchProcess):
            for init in psutil.Process(self._daemon.pid).children():
                init.send_signal(how)
        self._daemon.communicate(timeout=_PATIENCE)
        self._daemon = None


class _GivenEngine(Engine):
    """One that .ci/try-engine started, in whose network these tests run too."""

    def __init__(self, url: str) -> None:
        self._folder = Path(tempfile.mkdtemp(prefix="ralph-test-", dir="/tmp"))
        self._daemon, self._programs, self._enter = None, [], []
        self.url = url

    def start(self) -> None:
        self.client = docker.DockerClient(self.url, timeout=_PATIENCE)

    def close(self) -> None:
        for process in self._programs:
            process.kill()
            process.wait()
        shutil.rmtree(self._folder)


@contextlib.contextmanager
def _running_engine() -> Iterator[Engine]:
    if os.geteuid() != 0 and not _GIVEN:
        pytest.skip("Only root can start the private container engine.")
    if not ROOTFS.exists() or not all(shutil.which(program, path=_PATH) for program in _PROGRAMS):
        pytest.skip("The private container engine is missing. Run .ci/install-engine.")
    with contextlib.closing(_GivenEngine(_GIVEN) if _GIVEN else Engine()) as engine:
        engine.start()
        changes = [f"ENV PATH={_PATH}", 'CMD ["bash"]']
        engine.client.api.import_image_from_file(str(ROOTFS), *BASE_IMAGE.split(":"), changes=changes)
        engine.client.api.tag(BASE_IMAGE, *DEBIAN_IMAGE.split(":"))
        engine.add_programs(NODE_IMAGE, {"apt-get": _PRETEND, "pip": _PRETEND, "npm": _NPM})
        yield engine


@pytest.fixture(scope="session")
def engine() -> Iterator[Engine]:
    """Shared by the tests of one worker, so leave it running."""
    with _running_engine() as running:
        yield running


@pytest.fixture
def spare_engine() -> Iterator[Engine]:
    """For a test that stops or kills its engine."""
    if _GIVEN:
        pytest.skip("The engine in RALPH_TEST_ENGINE is not the tests' to stop.")
    with _running_engine() as running:
        yield running


@pytest.fixture(scope="session")
def claude_image(engine: Engine) -> str:
    """The base with the real claude. Apart from `engine`, because it is 300 MB."""
    engine.add_programs(CLAUDE_IMAGE, {"claude": claude_bin_dir() / "claude"})
    return CLAUDE_IMAGE
