"""The tests' own copy of gh, an environment in which it reaches only the scripted server, and GitHub's schema."""

import functools
import json
import os
from pathlib import Path

import graphql
import pytest

_TOOLS = Path(__file__).resolve().parents[3] / ".tools" / "gh"
# Read on import, because each test starts with an empty environment.
_GH = Path(os.environ.get("RALPH_TEST_GH") or _TOOLS / "bin" / "gh").absolute()


def _installed(path):
    if not path.exists():
        pytest.skip(f"{path} is missing. Run .ci/install-gh.")
    return path


def gh_program():
    return _installed(_GH)


def gh_env(socket, home):
    # gh's default folder, so that a gh started without GH_CONFIG_DIR is bound to the socket too.
    config = home / ".config" / "gh"
    config.mkdir(parents=True)
    (config / "config.yml").write_text(f'version: "1"\nhttp_unix_socket: {socket}\n')
    return {
        "GH_CONFIG_DIR": str(config),
        "GH_TOKEN": "dummy",
        "GH_ENTERPRISE_TOKEN": "dummy",
        "GH_NO_UPDATE_NOTIFIER": "1",
        "DO_NOT_TRACK": "1",
    }


@functools.cache
def published_schema():
    """For `graphql.validate(published_schema(), graphql.parse(query))`."""
    introspection = json.loads(_installed(_TOOLS / "schema.json").read_text())
    # GitHub deprecates fields that their interface does not, which graphql-core would refuse.
    return graphql.build_client_schema(introspection.get("data", introspection), assume_valid=True)
