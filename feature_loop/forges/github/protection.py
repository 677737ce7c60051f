"""Reads the rules of the base, as far as someone who is no administrator can, and refuses what ralph would break."""

from typing import Any
from urllib.parse import quote

import msgspec

from feature_loop.config import CONFIG_FILE, MergeConfig
from feature_loop.errors import UsageError
from feature_loop.forges.base import Unreachable
from feature_loop.forges.github.client import Client, Refused

_METHODS = {"merge": "mergeCommitAllowed", "squash": "squashMergeAllowed"}
_CLASSIC = {"requiresSignatures": "required_signatures", "requiresLinearHistory": "required_linear_history"}
# By a rule's type, or by a parameter of the rule for pull requests.
_BLOCKING = {
    "required_approving_review_count": "an approving review",
    "require_code_owner_review": "a code owner's review",
    "required_review_thread_resolution": "every conversation resolved",
    "required_signatures": "signed commits",
    "required_deployments": "a deployment",
    "code_scanning": "the results of code scanning",
}


def ruleset_rules(client: Client, branch: str) -> list[Any]:
    """List the rules that active rulesets, of the repository or its organisation, lay on a branch."""
    try:
        return list(client.pages(f"rules/branches/{quote(branch)}"))
    except Refused:  # a plan or a server that has no rulesets
        return []


def blocking_rules(client: Client, branch: str) -> tuple[str, ...]:
    """Put into words the rules of rulesets that may block a PR whose checks have passed."""
    names = set()
    for rule in ruleset_rules(client, branch):
        names |= {rule["type"], *(name for name, value in _parameters(rule).items() if value)}
    return tuple(words for name, words in _BLOCKING.items() if name in names)


def may_squash(client: Client, base: str) -> bool:
    """Whether the repository's settings, and the rules of the base, allow a squash."""
    return "squash" in _read(client, base)[1]


def check_rules(client: Client, base: str, merge: MergeConfig, signs: bool) -> str | None:
    """Raise, with every cure, if nothing could land. Return a warning if only a person could merge it."""
    try:
        types, methods = _read(client, base)
    except (Unreachable, Refused) as error:
        raise UsageError(f"The rules of {base} could not be read. {error} Nothing was started.") from error
    faults = []
    lacks_signatures = "required_signatures" in types and not signs
    if lacks_signatures:
        faults.append(
            f"{base} takes only signed commits. Set up a key that GitHub knows as yours, and run "
            "`git config commit.gpgsign true`. `ralph.gpgsign` must not be false."
        )
    if merge.method not in methods and "merge_queue" not in types:  # GitHub's queue has a method of its own
        linear = merge.method == "merge" and "required_linear_history" in types
        rule = "requires a linear history" if linear else f"does not allow the merge method `{merge.method}`"
        cure = "ralph cannot merge by rebasing, so ask an administrator to allow squashing"
        if methods:
            cure = f"Set `merge: {{method: {methods[0]}}}` in {CONFIG_FILE}"
        faults.append(f"{base} {rule}. {cure}.")
    if not faults:
        return None
    said = f"On {client.address}, {' Also, '.join(faults)}"
    if lacks_signatures or merge.auto:
        raise UsageError(f"{said} Nothing was started.")
    return f"{said} Until then, merge each pull request yourself."


def _read(client: Client, base: str) -> tuple[set[str], list[str]]:
    """Return the types of the base's rules, classic ones too, and those of ralph's merge methods that all allow."""
    name = msgspec.json.encode(f"refs/heads/{base}").decode()
    classic = f"ref(qualifiedName: {name}) {{ refUpdateRule {{ {' '.join(_CLASSIC)} }} }}"
    found = client.about_repository(" ".join([*_METHODS.values(), classic]))
    protection = (found["ref"] or {}).get("refUpdateRule") or {}
    types = {kind for field, kind in _CLASSIC.items() if protection.get(field)}
    methods = [method for method, field in _METHODS.items() if found[field]]
    for rule in ruleset_rules(client, base):
        types.add(rule["type"])
        if allowed := _parameters(rule).get("allowed_merge_methods"):
            methods = [method for method in methods if method in allowed]
    if "required_linear_history" in types:
        methods = [method for method in methods if method != "merge"]
    return types, methods


def _parameters(rule: Any) -> dict[str, Any]:
    return rule.get("parameters") or {}
