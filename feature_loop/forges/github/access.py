"""What must hold before a run relies on GitHub."""

from feature_loop.errors import UsageError
from feature_loop.forges.base import Unreachable
from feature_loop.forges.github.address import find_address
from feature_loop.forges.github.client import Client, Refused, gh
from feature_loop.repo import Repo

FIELDS = "viewerPermission isArchived defaultBranchRef { name } mergeCommitAllowed squashMergeAllowed"


def connect(repo: Repo) -> Client:
    address = find_address(repo)
    host = address.host
    if not address.is_plainly_github:
        # gh would send either of these to any host at all, so they do not show that this one is GitHub's.
        stored = gh("auth", "token", "--hostname", host, without=("GH_ENTERPRISE_TOKEN", "GITHUB_ENTERPRISE_TOKEN"))
        if stored.returncode:
            raise UsageError(
                f"origin is on {host}, which gh does not know as GitHub. If it is GitHub Enterprise, run "
                f"`gh auth login --hostname {host}`. If not, set `forge: local` in ralph.yaml."
            )
    return Client(address)


def check_rights(client: Client, method: str) -> str:
    """Returns the repository's default branch."""
    try:
        found, address = client.about_repository(FIELDS), client.address
    except (Unreachable, Refused) as error:
        raise UsageError(f"{error} Nothing was started. Try `gh repo view {client.address}`.") from error
    if found["isArchived"]:
        raise UsageError(f"{address} is archived, so nothing can be pushed. Unarchive it, or set `forge: local`.")
    # An app's token has no permission to report; its first push will tell.
    if found["viewerPermission"] in ("READ", "TRIAGE"):
        raise UsageError(
            f"gh's account may not push to {address}. Ask for write access, or make your own fork the origin."
        )
    allowed = [name for name, key in (("merge", "mergeCommitAllowed"), ("squash", "squashMergeAllowed")) if found[key]]
    if method not in allowed:
        cure = f"Set `merge: {{method: {allowed[0]}}}` in ralph.yaml" if allowed else "Allow it in its settings"
        raise UsageError(f"{address} does not allow the merge method `{method}`. {cure}.")
    if not found["defaultBranchRef"]:
        raise UsageError(f"{address} is empty. Push your branch first: git push -u origin HEAD")
    return str(found["defaultBranchRef"]["name"])
