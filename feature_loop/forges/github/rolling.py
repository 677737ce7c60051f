"""Wrap-ups: pushed straight to a base that allows it, and otherwise gathered in one rolling pull request."""

from typing import Any
from urllib.parse import quote

from feature_loop.backlog.rows import carry_rows
from feature_loop.forges.base import Writer
from feature_loop.forges.github.client import Client, Refused
from feature_loop.forges.github.origin import Origin, PushRefused
from feature_loop.forges.github.proposing import pulls_from
from feature_loop.project import Project

_TITLE = "Wrap-ups of finished features"
_BODY = (
    "ralph may not push to `{base}`, so the wrap-ups of features that have landed gather here: each one's figures and "
    "learnings, and its row in the index. Only `{folder}` changes. Nothing waits for this; merge it when it suits you."
)


class Publisher:
    def __init__(self, project: Project, client: Client, origin: Origin) -> None:
        self._project, self._client, self._origin = project, client, origin
        self._repo, self._base = project.repo, project.base
        self._branch = f"ralph/wrap-ups-{project.base}"

    def publish(self, write: Writer) -> None:
        with self._project.lock("publish"):
            if self._protected() or not self._push_to_base(write):
                while not self._add_to_rolling_pull(write):
                    pass  # someone pushed to it; build on that

    def _protected(self) -> bool:
        """Asked first, because GitHub would let an administrator's push through."""
        name = quote(self._base)
        if self._client.rest("GET", f"branches/{name}")["protected"]:
            return True
        try:
            return bool(self._client.rest("GET", f"rules/branches/{name}"))
        except Refused:  # a plan or a server that has no rulesets
            return False

    def _push_to_base(self, write: Writer) -> bool:
        while True:
            self._origin.fetch(self._base)
            commit = write(base := self._project.base_tip())
            try:
                if commit == base or self._origin.push(commit, self._base):
                    self._origin.fetch(self._base)
                    return True
            except PushRefused:
                return False

    def _add_to_rolling_pull(self, write: Writer) -> bool:
        last = next(iter(pulls_from(self._client, self._branch, self._base)), None)
        self._origin.fetch(self._base)
        base = self._project.base_tip()
        commit = write(self._start(base, self._origin.fetch(self._branch), last))
        if not self._repo.changed(base, commit):
            return True
        if not self._origin.push(commit, self._branch):
            return False
        last = next(iter(pulls_from(self._client, self._branch, self._base)), None)  # it may just have been merged
        if not last or last["state"] != "open":
            body = _BODY.format(base=self._base, folder=self._project.config.features_dir)
            request = {"title": _TITLE, "head": self._branch, "base": self._base, "body": body}
            url = self._client.rest("POST", "pulls", request)["html_url"]
            self._project.journal.emit("info", None, f"{self._base} is protected, so wrap-ups gather in {url}")
        return True

    def _start(self, base: str, tip: str | None, last: Any) -> str:
        """The base, with whatever the rolling branch has that is not merged yet. It descends from both."""
        repo, index = self._repo, self._project.config.index_path
        if tip is None or repo.is_ancestor(tip, base):
            return base
        if repo.is_ancestor(base, tip):
            return tip
        if last and last["merged_at"] and last["head"]["sha"] == tip:  # squashed, and the branch was left
            return repo.commit(f"{base}^{{tree}}", [tip, base], f"Start again from {self._base}")
        merged = repo.merge(tip, base)
        edits = dict.fromkeys(merged.conflicts) | repo.files(tip, *merged.conflicts) if merged.conflicts else {}
        if index in edits:  # people add rows beside those that ralph completes
            newest, fork, ours = (repo.read(commit, index) or "" for commit in (base, repo.merge_base(tip, base), tip))
            edits[index] = repo.store(carry_rows(newest, fork, ours, self._project.config.statuses))
        return repo.commit(repo.edit_tree(merged.tree, edits), [tip, base], f"Merge {self._base}")
