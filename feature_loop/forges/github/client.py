"""Finds the repository that `origin` is, and makes requests to it.

Only `gh api` is used, since it alone behaves the same in old and new versions of gh.
"""

import itertools
import os
import re
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlencode

import msgspec

from feature_loop.errors import RalphError, UsageError
from feature_loop.forges.base import Unreachable
from feature_loop.git.repo import Repo, decode
from feature_loop.text import one_line

_URL = re.compile(
    r"(?:(?P<scheme>https?|ssh|git\+ssh|git)://)?(?:[^/]*@)?(?P<host>\w[\w.-]*)"
    r"(?(scheme)(?::\d+)?/|:/?)(?P<owner>\w[\w.-]*)/(?P<name>[\w.-]+?)(?:\.git)?/?"
)
_PAGE = 100  # the most that GitHub gives at once
_PATIENCE_SECONDS = 60
_LEAST_REST_SECONDS = 60  # what GitHub asks for after a secondary limit that names no time
_ALLOW_ESCAPES = "--allow-escape-sequences"
_API_VERSION = "X-GitHub-Api-Version: 2022-11-28"  # later ones have no `merge_commit_sha`
_NO_LOGIN = 4  # gh's exit code
_RIGHTS_FIELDS = "viewerPermission isArchived defaultBranchRef { name } mergeCommitAllowed squashMergeAllowed"


@dataclass(frozen=True)
class Address:
    """Where a repository is on GitHub."""

    host: str
    owner: str
    name: str

    def __str__(self) -> str:
        return f"{self.host}/{self.owner}/{self.name}"

    @property
    def is_plainly_github(self) -> bool:
        """Whether the host is known to be GitHub's. Any other may be GitHub Enterprise, which only gh can tell."""
        return self.host in ("github.com", os.environ.get("GH_HOST")) or self.host.endswith(".ghe.com")


def find_address(repo: Repo) -> Address:
    """Work out which repository `origin` is, from its URL."""
    written = decode(repo.run("config", "--get", "remote.origin.url").stdout).strip()
    if not written:
        raise UsageError("`forge: github` needs a remote named origin. Add it: git remote add origin URL")
    # `insteadOf` may turn a short name into the address, or the address into a mirror.
    match = _URL.fullmatch(repo.git("remote", "get-url", "origin")) or _URL.fullmatch(written)
    if not match:
        shown = re.sub(r"(?<=//)[^/]*@", "", written)
        raise UsageError(f"origin ({shown}) is not a repository on GitHub. Set `forge: local` in ralph.yaml.")
    host = match["host"].lower()
    if host != "github.com" and not (match["scheme"] or "").startswith("http"):
        host = _behind_alias(host)
    return Address(re.sub(r"^(ssh|www)\.(?=github\.com$)", "", host), match["owner"], match["name"])


class Refused(RalphError):
    """GitHub understood, and said no."""

    def __init__(self, status: int, cause: str) -> None:
        cure = " Give gh a token that may, or run `gh auth login`." if "not accessible by" in cause else ""
        super().__init__(f"GitHub refused: {cause.rstrip('.')}.{cure}")
        self.status, self.cause = status, cause


class LoggedOut(UsageError):
    """gh has no login for the host, or GitHub has rejected it."""

    def __init__(self, host: str) -> None:
        super().__init__(f"gh is not logged in to {host}. Run: gh auth login --hostname {host}")


class Client:
    """Makes REST and GraphQL requests about one repository."""

    def __init__(self, address: Address) -> None:
        self.address = address

    def rest(self, method: str, path: str, body: Mapping[str, object] | None = None) -> Any:
        """Make a request, and return the answer's JSON. `path` is relative to the repository's."""
        return _parse(self.text(method, path, body))

    def text(self, method: str, path: str, body: Mapping[str, object] | None = None) -> str:
        """Make a request, and return the answer as text."""
        return self._request(method, f"repos/{self.address.owner}/{self.address.name}/{path}", body)[1]

    def pages(self, path: str, **filters: str) -> Iterator[Any]:
        """Yield every item of a REST list, fetching pages as they are needed."""
        for number in itertools.count(1):
            items = self.rest("GET", f"{path}?{urlencode({**filters, 'per_page': _PAGE, 'page': number})}")
            yield from items
            if len(items) < _PAGE:
                return

    def graphql(self, query: str, **variables: object) -> Any:
        """Run a query, and return its data. Something that does not exist comes back as None."""
        headers, text = self._request("POST", "graphql", {"query": query, "variables": variables})
        answer = _parse(text)
        errors = [error for error in answer.get("errors") or () if error.get("type") != "NOT_FOUND"]
        cause = one_line("; ".join(dict.fromkeys(str(error.get("message")) for error in errors)))
        if "rate limit" in cause.lower() or any(str(error.get("type")).startswith("RATE_LIMIT") for error in errors):
            raise _limited(headers)
        if cause.startswith("Something went wrong"):  # its word for a query that timed out
            raise Unreachable(f"GitHub failed to answer: {cause}")
        if errors or not answer.get("data"):
            raise Refused(200, cause or "it found nothing")
        return answer["data"]

    def about_repository(self, fields: str, extra: str = "") -> Any:
        """Query fields of the repository. `extra` holds the fragments that they use."""
        query = f"query($owner: String!, $name: String!) {{ repository(owner: $owner, name: $name) {{ {fields} }} }}"
        found = self.graphql(query + extra, owner=self.address.owner, name=self.address.name)["repository"]
        if found is None:
            raise UsageError(f"{self.address} does not exist, or gh's account cannot see it. See `gh auth status`.")
        return found

    def _request(self, method: str, path: str, body: Mapping[str, object] | None) -> tuple[dict[str, str], str]:
        """Return an answer's headers and text, or raise the error that its status stands for."""
        flags = ["--hostname", self.address.host, "--include", "--method", method, "--header", _API_VERSION]
        if body:
            flags += ["--input", "-"]
        if path == "graphql":
            flags += ["--preview", "merge-info"]  # older servers hide mergeStateStatus
        done = _gh("api", *flags, path, stdin=msgspec.json.encode(body) if body else b"")
        # A coloured log needs this flag, which an older gh refuses.
        if method == "GET" and _ALLOW_ESCAPES.encode() in done.stderr:
            done = _gh("api", _ALLOW_ESCAPES, *flags, path)
        status, headers, text = _split_response(decode(done.stdout))
        if done.returncode == _NO_LOGIN or status == 401:
            raise LoggedOut(self.address.host)
        if status is None or status >= 500:
            cause = f"HTTP {status}" if status else one_line(decode(done.stderr), 200)
            raise Unreachable(f"{self.address.host} cannot be reached ({cause}).")
        if status == 429 or (status == 403 and "rate limit" in text.lower()):
            raise _limited(headers)
        if status >= 400:
            raise Refused(status, _cause(text) or f"HTTP {status}")
        return headers, text


def connect(repo: Repo) -> Client:
    """Make a client for `origin`, unless that is on a host which gh does not know as GitHub."""
    address = find_address(repo)
    host = address.host
    if not address.is_plainly_github:
        # gh would send either of these to any host at all, so they do not show that this one is GitHub's.
        stored = _gh("auth", "token", "--hostname", host, without=("GH_ENTERPRISE_TOKEN", "GITHUB_ENTERPRISE_TOKEN"))
        if stored.returncode:
            raise UsageError(
                f"origin is on {host}, which gh does not know as GitHub. If it is GitHub Enterprise, run "
                f"`gh auth login --hostname {host}`. If not, set `forge: local` in ralph.yaml."
            )
    return Client(address)


def check_rights(client: Client, method: str) -> str:
    """Check that gh's account may push and merge by this method, and return the default branch."""
    address = client.address
    try:
        found = client.about_repository(_RIGHTS_FIELDS)
    except (Unreachable, Refused) as error:
        raise UsageError(f"{error} Nothing was started. Try `gh repo view {address}`.") from error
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


@dataclass(frozen=True)
class Issue:
    """A GitHub issue, as the source of a feature."""

    title: str
    body: str  # without the comments, which anyone may have added
    url: str


def read_issue(repo: Repo, number: int) -> Issue:
    """Fetch an issue of `origin` by its number."""
    client = connect(repo)
    try:
        found = client.rest("GET", f"issues/{number}")
    except Refused as error:
        raise UsageError(f"Issue {number} of {client.address} cannot be read: {error.cause}.") from error
    if "pull_request" in found:
        raise UsageError(f"Number {number} of {client.address} is a pull request. Give an issue's number.")
    return Issue(found["title"], found["body"] or "", found["html_url"])


def paged(field: str, nodes: str, after: str | None = None) -> str:
    """Write the GraphQL field for one page of a list. Its count shows a change on a later page."""
    where = f"first: {_PAGE}, after: {msgspec.json.encode(after).decode()}"
    return f"{field}({where}) {{ totalCount pageInfo {{ hasNextPage endCursor }} nodes {{ {nodes} }} }}"


def every_node(page: Any, following: Callable[[str], Any]) -> Iterator[Any]:
    """Yield the nodes of a GraphQL list from this page on. `following` fetches the page after a cursor."""
    while page:
        yield from filter(None, page["nodes"])
        page = page["pageInfo"]["hasNextPage"] and following(page["pageInfo"]["endCursor"])


def _behind_alias(host: str) -> str:
    """Resolve a host name through ~/.ssh/config, where people with two accounts rename GitHub. It stays offline."""
    settings = subprocess.run(["sh", "-c", 'ssh -G "$0"', host], capture_output=True, stdin=subprocess.DEVNULL)
    real = re.search(r"^hostname (\S+)$", decode(settings.stdout), re.MULTILINE)
    return real[1].lower() if real else host


def _gh(*args: str, stdin: bytes = b"", without: tuple[str, ...] = ()) -> subprocess.CompletedProcess[bytes]:
    # Any of the first three would change what gh prints.
    dropped = ("GH_FORCE_TTY", "CLICOLOR_FORCE", "GH_DEBUG", *without)
    env = {name: value for name, value in os.environ.items() if name not in dropped}
    env |= {"GH_PROMPT_DISABLED": "1", "GH_NO_UPDATE_NOTIFIER": "1", "NO_COLOR": "1"}
    try:
        return subprocess.run(
            ["gh", *args], input=stdin, env=env, capture_output=True, timeout=_PATIENCE_SECONDS, start_new_session=True
        )
    except FileNotFoundError as error:
        raise UsageError("`forge: github` needs GitHub's `gh`. Install it, and run `gh auth login`.") from error
    except subprocess.TimeoutExpired as error:
        raise Unreachable(f"GitHub gave no answer in {_PATIENCE_SECONDS} seconds.") from error


def _split_response(response: str) -> tuple[int | None, dict[str, str], str]:
    """Split what `gh api --include` prints into status, headers and text."""
    head, *rest = re.split(r"\r?\n\r?\n", response, maxsplit=1)
    status = re.match(r"HTTP/\S+ (\d{3})", head)
    headers = {name.lower(): value for name, value in re.findall(r"^([\w-]+): (.*?)\r?$", head, re.MULTILINE)}
    return int(status[1]) if status else None, headers, "".join(rest)


def _parse(text: str) -> Any:
    try:
        return msgspec.json.decode(text)
    except msgspec.DecodeError as error:  # a hotel's sign-in page, or an answer that was cut off
        raise Unreachable(f"The answer was not GitHub's: {one_line(text, 80) or 'it was empty'}.") from error


def _cause(text: str) -> str:
    """Join the messages of an error and of its details."""
    messages = re.findall(r'"message": ?"((?:[^"\\]|\\.)*)"', text)
    return one_line(" ".join(messages).replace("\\n", " ").replace("\\", ""))


def _limited(headers: Mapping[str, str]) -> Unreachable:
    """Make the error for a rate limit, with the time at which the headers say it ends."""
    until = time.time() + _LEAST_REST_SECONDS
    if headers.get("retry-after", "").isdigit():
        until = time.time() + int(headers["retry-after"])
    elif headers.get("x-ratelimit-remaining") == "0" and headers.get("x-ratelimit-reset", "").isdigit():
        reset = int(headers["x-ratelimit-reset"]) + 1
        until = reset if reset > time.time() else until  # this machine's clock may be ahead
    return Unreachable(
        f"GitHub's rate limit is reached until {time.strftime('%H:%M:%S', time.localtime(until))}.", until
    )
