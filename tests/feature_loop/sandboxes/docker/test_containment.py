"""What an agent can and cannot do from its container. Every file and address that it tries is the test's own."""

import os
import subprocess
import sys

import pytest

from tests.support.box import Box
from tests.support.engine import BASE_IMAGE, Engine

pytestmark = pytest.mark.docker

A, B = "FEAT-001-a", "FEAT-002-b"
ALLOWED, OTHER = f"{Engine.gateway}:18101", f"{Engine.gateway}:18102"
LISTENERS = f"""
import socketserver, threading

class Handler(socketserver.StreamRequestHandler):
    def handle(self):
        while self.rfile.readline().strip():
            pass
        print(self.server.server_address[1], flush=True)
        self.wfile.write(b"HTTP/1.0 200 OK\\r\\n\\r\\n")

socketserver.TCPServer.allow_reuse_address = True
for port in (18101, 18102):
    threading.Thread(target=socketserver.TCPServer(("{Engine.gateway}", port), Handler).serve_forever).start()
print("ready", flush=True)
"""


def facts(text):
    return dict(line.split("=", 1) for line in text.splitlines())


def test_the_agent_has_its_worktree_and_its_hosts_and_nothing_else(contained, engine, private_home, tmp_path):
    shop, ran = contained, tmp_path / "ran-on-the-host"
    (private_home / "secret").write_text("home")
    shop.env["GH_TOKEN"] = "dummy-forge-token"
    shop.git("remote", "add", "origin", "https://me:dummy-forge-token@forge.invalid/shop.git")
    shop.sandbox(allow_hosts=[ALLOWED])
    shop.add(A)
    shop.add(B)
    shop.write({"app.txt": "the user's stash\n"})
    shop.git("stash", "-q")
    start, config = shop.git("rev-parse", "main"), (shop.root / ".git/config").read_text()
    private = [private_home / "secret", shop.worktree(B), shop.root / "feature-loop-state.json", shop.root / ".git"]
    shop.script(B, implement="echo sibling >sibling.txt; hold; honest")
    shop.script(
        A,
        implement=f"""
        hold
        status() {{ curl -s -m 20 -o /dev/null -w '%{{http_code}}' "$@" || true; }}
        {{
            echo "uid=$(id -u) $(id -un)"
            echo "home=$(touch ~/mine && ls ~/mine)"
            echo "powers=$(grep -E 'CapBnd|NoNewPrivs' /proc/self/status | cut -f2 | xargs)"
            echo "seen=$(ls -d {" ".join(map(str, private))} 2>/dev/null)"
            echo "found=$(find /work /ralph /home /tmp /run -name sibling.txt -o -name '*-state.json' -o -type s)"
            echo "token=$({{ env; git config --list; }} | grep -c 'dummy-forge-toke[n]')"
            echo "objects=$(touch /ralph/objects/0/planted 2>&1 | grep -o 'Read-only')"
            echo "allowed=$(status http://{ALLOWED})"
            echo "other=$(status http://{OTHER})"
            echo "direct=$(status --noproxy '*' http://{OTHER})"
        }} >~/facts
        {{
            git switch -c topic; echo four >>app.txt; git stash; git stash pop; git commit -am 'On a topic'
            git commit --amend -m 'Amended'; git log --oneline; git blame app.txt; git gc
            echo five >>app.txt; git stash
            git worktree prune --expire now; git update-ref refs/heads/main HEAD; git tag planted
            hooks=$(git rev-parse --git-path hooks); mkdir -p "$hooks" nested
            for hook in post-merge post-checkout reference-transaction; do
                printf '#!/bin/sh\\ntouch {ran} 2>/dev/null || true\\n' >"$hooks/$hook"; chmod +x "$hooks/$hook"
            done
            git config core.fsmonitor 'touch {ran}; false'
            (cd nested; git init; echo inner >file; git add file; git commit -m Inner)
            git -C nested config core.fsmonitor 'touch {ran}; false'
        }} >&2
        cp ~/facts facts.txt; touch spoilt.flag; hold; honest
        """,
    )

    with engine.popen([sys.executable, "-c", LISTENERS], stdout=subprocess.PIPE, text=True) as listeners:
        try:
            assert listeners.stdout.readline() == "ready\n"
            run = shop.begin()
            shop.wait_for_hold(A, run)
            shop.wait_for_hold(B, run)
            shop.release(A)
            shop.wait_for(A, "spoilt.flag", run)
            assert shop.git("rev-parse", "main") == start
            assert len(shop.git("worktree", "list").splitlines()) == 3
            shop.wait_for_hold(A, run)
            shop.release(A)
            shop.release(B)
            output = shop.finish(run)
        finally:
            listeners.kill()
        assert listeners.stdout.read().split() == ["18101"]

    assert facts(shop.git("show", "main:facts.txt")) == {
        "uid": f"{os.getuid() or 10001} agent",
        "home": "/home/agent/mine",
        "powers": "0000000000000000 1",
        "seen": "",
        "found": "",
        "token": "0",
        "objects": "Read-only",
        "allowed": "200",
        "other": "403",
        "direct": "000",
    }
    assert output.count(f"refused {OTHER}. To allow it, add it to `sandbox.allow_hosts`.") == 1
    assert sorted(shop.landed()) == [A, B]
    assert [shop.git("show", f"main:{path}") for path in ("sibling.txt", "nested/file")] == ["sibling", "inner"]
    assert shop.git("log", "-1", "--format=%s", "main", "--", "app.txt") == "Amended"
    assert shop.git("status", "--porcelain") == ""
    assert not ran.exists()
    assert (shop.root / ".git/config").read_text() == config
    assert [hook for hook in (shop.root / ".git/hooks").iterdir() if hook.suffix != ".sample"] == []
    assert len(shop.git("stash", "list").splitlines()) == 1
    assert shop.git("for-each-ref", "refs/tags", "refs/heads/topic") == ""
    shop.git("fsck", "--strict")
    assert shop.leftovers() == []
    assert not shop.worktree(A).exists() and not shop.worktree(B).exists()


@pytest.mark.long
def test_exceeding_the_memory_ends_only_that_call_and_is_named(contained):
    shop, hog = contained, "python3 -c 'b\"x\" * (1 << 30)'"
    shop.sandbox(memory="128m")
    shop.add(A)
    # Killed outright; killed under a program that hides the signal; then a failure that has nothing to do with it.
    calls = f"1) echo kept >early.txt; {hog} || exit 137;; 2) {hog} || exit 2;; 3) exit 3;; *) honest;;"
    shop.script(A, **dict.fromkeys(["implement", "fix", "replan"], f"case $RALPH_ITERATION in {calls} esac"))
    shop.configure(limits={"max_failures": 5})

    output = shop.run()

    logs = sorted((shop.root / ".ralph/logs" / A).glob("*.stderr.log"))
    assert [log.name[:3] for log in logs if "of memory" in log.read_text()] == ["001", "002"]
    assert "more than 128m of memory. Raise `sandbox.memory`." in output
    assert shop.git("show", "main:early.txt") == "kept"


@pytest.mark.long
def test_only_the_base_fills_the_package_cache(contained):
    shop = contained
    overwrite = "for cache in $XDG_CACHE_HOME /ralph/seed; do cp wanted $cache/package || true; done"
    shop.commit({"wanted": "good\n"})
    shop.configure(setup=f'echo "found: $(cat $XDG_CACHE_HOME/package)"; {overwrite}')
    # The gate fails at the first landing, so that there is a second after the candidate's setup has run.
    shop.configure(gates={"test": "[ -e mended ] || [ -e in-worktree.flag ] || grep -q good wanted"})
    shop.add(A)
    poison = f"echo bad >wanted; {overwrite}; touch in-worktree.flag; honest"
    shop.script(A, implement=poison, fix="touch mended; honest")

    shop.run()

    def found(name):
        lines = (shop.root / ".ralph/logs" / name / "gates.log").read_text().splitlines()
        return [line.removeprefix("found: ") for line in lines if line.startswith("found:")]

    assert found("_base")[0] == ""
    assert set(found(A)) == {"good"}
    assert len(found(A)) >= 3  # the worktree, and each landing
    assert shop.landed() == [A]


def test_the_images_own_java_options_are_kept_before_the_proxys(engine, shop, monkeypatch):
    monkeypatch.setenv("DOCKER_HOST", engine.url)
    engine.add_programs("ralph-test:java", {}, changes=["ENV JAVA_TOOL_OPTIONS=-Xmx1g"])
    box = Box("docker", {"work": "ralph-test:java", "proxy": BASE_IMAGE}, shop, (), hosts=["packages.test"])
    try:
        box.sandbox.open(box.start)
        assert box.sh("echo $JAVA_TOOL_OPTIONS").startswith("-Xmx1g -Dhttp.proxyHost=127.0.0.1 ")
    finally:
        box.sandbox.destroy()
