"""Finds secrets in a text: the credentials that ralph passed in, by value, and others by their shape."""

import json
import os
import re
import subprocess
import sys
from collections.abc import Mapping
from functools import cache
from pathlib import Path

from feature_loop.errors import Trouble
from feature_loop.project.project import Project
from feature_loop.sandboxes.checkout import copied_files
from feature_loop.store.journal import secret_values

_LARGEST_COPY = 1 << 20  # bytes; a larger `copy` file is data
_SHORTEST_COPY = 16  # characters; less could be in any file by chance
_LONGEST_LINE = 4000  # beyond this it is minified or encoded, and some patterns would take minutes

_SETTING = re.compile(
    r"""^[ \t]*(?:export +)?["']?([\w.:/@-]+?)["']?[ \t]*(?:=|: )[ \t]*["']?([^\s"']+)""", re.MULTILINE
)
_URL_PASSWORD = re.compile(r"://[^\s:/@]*:([^\s/@]{8,})@")
# Words that only contain KEY, AUTH or PASS; and endings that say that a setting is about a secret, and is not one.
_LOOKALIKE = re.compile(
    r"AUTHOR(?!I[SZ]ATION)|KEY(CLOAK|BOARD|SPACE|WORD)|TOKENI[SZ]ER|BYPASS|COMPASS|PASS(ED|ING|IVE|ENGER|THROUGH)",
    re.IGNORECASE,
)
_ABOUT_A_SECRET = re.compile(
    r"[_.-](ALGORITHM|AUDIENCE|BACKEND|DIR|DOMAIN|EMAIL|ENDPOINT|FILE|HOST|ISSUER|METHOD|MODE|NAME|PATH"
    r"|PREFIX|PROVIDER|REALM|REGION|SCOPES?|TTL|TYPE|UR[IL]|USER(NAME)?)$",
    re.IGNORECASE,
)
_RANDOM_RUN = re.compile(r"[A-Za-z0-9]{20}")  # such as a token in a URL
# Such as `postgres`, `3600` or a path. Honest code is full of these, whatever setting holds one.
_ORDINARY = re.compile(
    r"[a-z_]{1,15}|[A-Z_]{1,15}|[0-9.]{1,15}|(?:~|\.{1,2})?/[\w./-]*[./][a-z]+|https?://[\w.:-]+[a-z/]*"
)

_KEY_HEADER = r"-----BEGIN [A-Z0-9 ]*PRIVATE KEY(?: BLOCK)?-----"
_KEY_FILE = re.compile(rf"\s*(?:{_KEY_HEADER}|PuTTY-User-Key-File-)")
_KEY_BLOCK = re.compile(rf"{_KEY_HEADER}(?:(?!-----).){{64,16000}}-----END [A-Z0-9 ]+-----", re.DOTALL)
_KEY_BODY = re.compile(r"[A-Za-z0-9+/]{60}")
_LONG_WORD = re.compile(r"[\w+/-]{20}")
_TOKEN_SIGN = re.compile(r"[A-Z][0-9]|[0-9][A-Z]|[a-z][0-9]+[a-z]|AKIA")  # spares plain code the patterns
_COMMIT_FIELD = re.compile(r"(?:tree|parent|Ralph-Commit:) [0-9a-f]+")  # in every commit, and not worth the patterns
_DUMMY = re.compile(r"example|dummy|fake|sample|placeholder|your|xxxx|0000|123456|abcdef", re.IGNORECASE)
# detect-secrets has no pattern for these.
_NEWER_TOKENS = (re.compile(r"sk-ant-[a-z]+[0-9]{2}-[\w-]{40,}"), re.compile(r"github_pat_\w{70,}"))


def passed_in(project: Project) -> set[str]:
    """Collect the credentials that an agent is given: in its variables, and in the files that are copied for it."""
    variables = project.secret_variables
    values = _credentials_among(variables) | project.declared_secrets
    values.update(_URL_PASSWORD.findall("\n".join(variables.values())))
    for header in variables.get("ANTHROPIC_CUSTOM_HEADERS", "").splitlines():
        values |= secret_values({header.partition(":")[0]: header.rpartition(" ")[2]})

    files = copied_files(project.repo, project.config.copy)
    for driver in project.drivers:
        files += map(Path, driver.credential_files(os.environ).values())
    for file in files:
        if not file.is_file() or file.stat().st_size > _LARGEST_COPY:
            continue
        text = file.read_bytes().decode(errors="surrogateescape").strip()
        if len(text) >= _SHORTEST_COPY and not _is_plain_settings(text):
            values.add(text)
        for name, value in _SETTING.findall(text):
            values |= _credentials_among({name: value})
        values.update(_URL_PASSWORD.findall(text), _KEY_BLOCK.findall(text))
    return {value for value in values if not _ORDINARY.fullmatch(value)}


def _credentials_among(settings: Mapping[str, str]) -> set[str]:
    """Pick the values that are named like secrets. Stricter than for logs, since a false alarm here alters code."""
    values = set()
    for name, value in settings.items():
        if _RANDOM_RUN.search(value) or not _ABOUT_A_SECRET.search(name):
            values |= secret_values({_LOOKALIKE.sub("", name): value})
    return values


def _is_plain_settings(text: str) -> bool:
    """Whether a file only sets ordinary values, such as `PORT=3000`, so that an example file may well repeat it."""
    lines = [line.partition("=") for line in text.splitlines() if line.strip() and not line.startswith("#")]
    return bool(lines) and all(equals and _ORDINARY.fullmatch(value.strip("\"' ")) for _, equals, value in lines)


def is_key_file(text: str) -> bool:
    """Whether a file is a private key, as opposed to code that holds one."""
    return bool(_KEY_FILE.match(text))


def recognised(text: str) -> set[str]:
    """Find private keys, and the tokens of well-known services, but not those that are plainly made up."""
    found = {block for block in _KEY_BLOCK.findall(text) if _KEY_BODY.search(block)}
    for line in text.split("\n"):
        if len(line) > _LONGEST_LINE or not (_LONG_WORD.search(line) and _TOKEN_SIGN.search(line)):
            continue
        if _COMMIT_FIELD.fullmatch(line):
            continue
        for pattern in _token_patterns():
            for match in pattern.finditer(line):
                neighbours = line[: match.start()][-1:] + line[match.end() :][:1]
                part_of_a_hash = any(character.isalnum() for character in neighbours)
                if not part_of_a_hash and not _DUMMY.search(match[0]):
                    found.add(match[0])
    return found


@cache
def _token_patterns() -> list[re.Pattern[str]]:
    program = [sys.executable, "-P", str(Path(__file__).with_name("secret_patterns.py"))]
    done = subprocess.run(program, stdin=subprocess.DEVNULL, capture_output=True, text=True, start_new_session=True)
    if done.returncode:
        raise Trouble(f"The patterns of secrets could not be loaded. Install ralph again. {done.stderr[-300:]}")
    return [*_NEWER_TOKENS, *(re.compile(pattern, flags) for pattern, flags in json.loads(done.stdout))]
