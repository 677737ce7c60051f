"""An engine that is missing, unsuitable, or dies."""

import pytest

pytestmark = pytest.mark.docker

A, B = "FEAT-001-a", "FEAT-002-b"


def test_what_cannot_work_is_refused_before_anything_changes(contained, tmp_path):
    shop = contained
    shop.add(A)
    usual = shop.env

    def refusal(**variables):
        def everything():
            return sorted(path for path in tmp_path.rglob("*") if path.name != "index")

        shop.env, before = usual | variables, everything()
        output = " ".join(shop.run(code=64).split())
        assert everything() == before
        assert shop.leftovers() == []
        return output

    down = refusal(DOCKER_HOST=f"unix://{tmp_path}/none.sock")
    assert "No container engine at" in down and "`--sandbox host`" in down
    assert "is reached over ssh" in refusal(DOCKER_HOST="ssh://me@engine.invalid")
    assert "is reached over TLS" in refusal(DOCKER_HOST="tcp://engine.invalid:2376", DOCKER_TLS_VERIFY="1")
    assert "claude setup-token" in refusal(ANTHROPIC_API_KEY="")
    (shop.root / ".git/objects").chmod(0o700)
    assert "uid 10001, which may not read" in refusal()
    (shop.root / ".git/objects").chmod(0o755)
    shop.sandbox(image="registry.invalid/missing:1")
    missing = refusal()
    assert "registry.invalid/missing:1 is not on the engine" in missing and "`sandbox.image`" in missing


def test_doctor_rehearses_in_a_container_and_leaves_nothing(contained):
    contained.add(A)

    assert "claude starts there" in contained.ralph("doctor")
    assert contained.leftovers() == []
    assert len(contained.git("worktree", "list").splitlines()) == 1


@pytest.mark.long
def test_an_engine_that_dies_in_mid_call_loses_no_work(open_shop, spare_engine):
    shop = open_shop(spare_engine)
    for feature in (A, B):
        shop.add(feature)
        work = f"echo one >{feature}.one; git add -A; git commit -qm One; echo two >{feature}.two"
        shop.script(feature, implement=f"[ -e {feature}.two ] || {{ {work}; hold; }}; honest")
    run = shop.begin()
    shop.wait_for_hold(A, run)
    shop.wait_for_hold(B, run)

    spare_engine.kill()

    output = shop.finish(run, code=1)
    assert "The container engine stopped answering. The work is kept." in output
    assert [(shop.stored(name)["status"], shop.stored(name)["iterations"]) for name in (A, B)] == [("stopped", 0)] * 2

    shop.script(B, implement="honest")
    shop.ralph("feature", B, "--auto-merge", "--sandbox", "host")
    assert shop.landed() == [B]

    spare_engine.start()
    shop.script(A, implement="honest")
    shop.run()

    assert shop.landed() == [B, A]
    for feature in (A, B):
        assert [shop.git("show", f"main:{feature}.{name}") for name in ("one", "two")] == ["one", "two"]
        assert not shop.worktree(feature).exists()
    assert shop.git("log", "--format=%s", "main", "--", f"{A}.one") == "One"
    assert shop.leftovers() == []
