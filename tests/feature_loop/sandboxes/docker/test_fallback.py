"""Two agents in one container."""

from pathlib import Path

import pytest

from tests.scenarios.test_fallback import KEYS, A
from tests.support import scripted_codex
from tests.support.files import at_a_limit


@pytest.mark.docker
@pytest.mark.long
def test_the_fallbacks_key_is_hidden_too(contained):
    shop = contained
    programs = {"claude": f'#!/bin/sh\n[ "$1" != --version ] || exit 0\n{at_a_limit()}\n'}
    programs["codex"] = scripted_codex.program("python3", "/usr/local/bin", "env | grep -E '^(ANTH|CODEX)' >seen.txt")
    files = {name: text.encode() for name, text in programs.items()}
    files["scripted_agent.py"] = Path(scripted_codex.__file__).with_name("scripted_agent.py")
    shop.engine.add_programs("ralph-test:two-agents", files)
    shop.env |= KEYS
    scripted_codex.install(shop, "")  # ralph asks this machine's for its version
    shop.configure(agent={"fallback": [{"name": "codex"}]})
    shop.add(A)
    shop.sandbox(image="ralph-test:two-agents", hide_key=True)

    shop.run()

    seen = shop.git("show", "main:seen.txt")
    assert "CODEX_API_KEY=ralph-hides-the-key" in seen and "/codex" in seen and "-key-for-no-log" not in seen
