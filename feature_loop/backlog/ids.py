"""What feature ids look like, and how a short one finds a long one."""

import re
from collections import defaultdict
from collections.abc import Iterable

from feature_loop.backlog.inline import remembered

# FEAT-001, FEAT-001-auth, REQ-UI-2.1, F3, 001-user-auth
ID = re.compile(
    r"(?<![\w-])(?:(?:[A-Z]{1,12}-)?[A-Za-z]{1,12}[-_]|[A-Z]{1,6}|(?=\d{2,9}-[A-Za-z]))"
    r"\d{1,9}[a-z]?(?:\.\d{1,9})*+(?:[-_][^\W_]+)*+(?!\w)"
)
PLACEHOLDER_ID = re.compile(r"\b[A-Z]{1,12}-(?:X+|Y{2,}|Z{2,}|N{2,}|x{3})\b")
_NUMBERED = re.compile(r"#?((?:[a-z]{1,12}[-_ ]?){0,2}?)(\d{1,9}[a-z]?(?:\.\d{1,9})*+)(?![^\W_])")


def issue_id(number: int) -> str:
    """Name the feature that a labelled issue becomes. Every run arrives at this name, and no other feature has it."""
    return f"GH-{number}"


def issue_number(name: str) -> int | None:
    """Return the number of the issue that a feature is named after, if it is."""
    match = re.fullmatch(r"GH-([1-9][0-9]{0,8})", name)
    return int(match[1]) if match else None


@remembered
def scheme_and_number(name: str) -> tuple[str, str] | None:
    """Split an id for comparing: FEAT-001-auth gives ("feat", "1")."""
    match = _NUMBERED.match(name.casefold())
    return (match[1].rstrip("-_ "), match[2].lstrip("0")) if match else None


class Names:
    """Finds things by any of their names: in full, or else by scheme and number, or else by number."""

    def __init__(self, aliases: Iterable[tuple[str, str]]) -> None:
        self._targets: defaultdict[object, dict[str, None]] = defaultdict(dict)
        self._schemes: set[str] = set()
        for alias, target in aliases:
            self._targets[alias.casefold()][target] = None
            if key := scheme_and_number(alias):
                self._targets[key][target] = None
                self._targets[None, key[1]][target] = None
                self._schemes.add(key[0])

    def exactly(self, name: str) -> list[str]:
        """Return the targets that have this very name, in any letter case."""
        return self._get(name.casefold())

    def matching(self, name: str) -> list[str]:
        """Return the targets that the name may mean. A bare number matches in every scheme."""
        key = scheme_and_number(name)
        found = self.exactly(name) or self._get(key)
        if not found and key and name.lstrip("#").isdecimal():
            return self._get((None, key[1]))
        return found

    def has_scheme_of(self, name: str) -> bool:
        """True if some known name has the same prefix, such as FEAT."""
        key = scheme_and_number(name)
        return key is not None and key[0] in self._schemes

    def _get(self, key: object) -> list[str]:
        return list(self._targets.get(key, ()))
