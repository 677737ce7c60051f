"""The recipes in docs/running-overnight.md."""

import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support.github.fixture import hub, team  # noqa: F401

GUIDE = Path(__file__).parents[2] / "docs" / "running-overnight.md"
A, B = "FEAT-001-a", "FEAT-002-b"


def test_the_crontab_line_builds_one_night_and_lands_the_next(shop, private_home):
    (line,) = re.findall(r"^0 1 \* \* \* (.*)", GUIDE.read_text(), re.M)
    (private_home / "tally").symlink_to(shop.root)
    (private_home / ".ralph.env").write_text(f"export PATH={shlex.quote(shop.env['PATH'])}\n")
    shop.git("config", "user.name", "A user")
    shop.git("config", "user.email", "user@example.com")
    shop.add(A)

    def night():
        done = subprocess.run(["/bin/sh", "-c", line], env={"HOME": str(private_home), "PATH": "/usr/bin:/bin"})
        return done.returncode, shop.landed()

    assert night() == (2, [])
    shop.ralph("approve", A)
    assert night() == (0, [A])
    assert "Landed on main" in (private_home / "ralph.log").read_text()


@pytest.mark.github
@pytest.mark.long
def test_a_night_in_a_fresh_clone_takes_up_the_pull_requests_of_the_last(team, hub):  # noqa: F811
    team.env["RALPH_CLONE"] = "nightly"
    team.configure(claims=True, stack=True, review={"enabled": True})
    team.add(A)
    team.add(B, needs=A)
    hub.publish()

    def night(code):
        settings = (team.root / ".git/config").read_text()
        origin = team.git("ls-remote", "--get-url", "origin")
        for folder in team.root.parent.glob(f"{team.root.name}*"):
            shutil.rmtree(folder)
        team.git("clone", "-q", origin, str(team.root), cwd=team.out)
        (team.root / ".git/config").write_text(settings)
        team.ralph("orchestrator", "--no-wait", "--budget", "20", code=code)
        team.ralph("report", "--output", str(team.out / "report.html"))

    night(code=2)
    night(code=2)
    assert team.steps(A) == team.steps(B) == ["implement", "review", "review"]
    assert len(hub.pulls) == 2

    hub.merge_by_hand(1)
    hub.review(2, "APPROVED")
    night(code=0)
    assert team.steps(B).count("implement") == 1
    assert hub.show("main", "docs/features/_index.md").count("Complete") == 2
