"""The tests' own copy of Codex, and an environment in which it reaches no real account or model."""

import os
import shutil
from pathlib import Path

import pytest

_BIN_DIR = Path(__file__).resolve().parents[2] / ".tools" / "codex" / "node_modules" / ".bin"


def codex_env(server_url: str, home: Path) -> dict[str, str]:
    """The whole environment: add nothing from os.environ. Never the machine's own codex, which may be logged in."""
    if not (_BIN_DIR / "codex").exists():
        pytest.skip("The tests' copy of codex is missing. Run .ci/install-codex.")
    (home / ".codex").mkdir(parents=True, exist_ok=True)
    (home / ".codex" / "config.toml").write_text(f'openai_base_url = "{server_url}/v1"\n')
    needed = [str(Path(shutil.which(program) or "/usr/bin/env").parent) for program in ("node", "git")]
    return {
        "PATH": os.pathsep.join([str(_BIN_DIR), *needed, "/usr/bin", "/bin"]),
        "HOME": str(home),
        "CODEX_API_KEY": "dummy",
        # The model server is no proxy, so a request for any other host ends there.
        "HTTPS_PROXY": server_url,
        "NO_PROXY": "127.0.0.1",
    }
