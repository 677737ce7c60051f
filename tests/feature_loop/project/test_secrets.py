"""Which of the variables that an agent is given count as secrets."""

import msgspec

from feature_loop.config import Config
from feature_loop.project.project import Project
from feature_loop.project.secrets import passed_in


def test_a_variable_in_credentials_is_secret_whatever_its_name(shop, monkeypatch):
    monkeypatch.setenv("GATEWAY_PAT", "pat-8f3k2m9q")
    monkeypatch.setenv("FLAVOUR", "mint-choc-42")
    agent = {"name": "command", "command": ["sh"], "credentials": ["GATEWAY_PAT"], "env": ["FLAVOUR"]}
    project = Project(str(shop.root), msgspec.convert({"agent": agent}, Config), "main")

    assert passed_in(project) == {"pat-8f3k2m9q"}
    assert project.logs("FEAT-001").mask("pat-8f3k2m9q mint-choc-42") == "*** mint-choc-42"
