"""Wrap-ups: pushed straight to a base that allows it, and otherwise gathered in one rolling pull request."""

import tempfile
from pathlib import Path
from typing import Any
from urllib.parse import quote

from feature_loop.backlog.index import carry_rows
from feature_loop.errors import RalphError
from feature_loop.forges.base import WRAP_UP_TRAILER, Unreachable, Writer
from feature_loop.forges.github.client import Client
from feature_loop.forges.github.protection import ruleset_rules
from feature_loop.forges.github.pulls import pulls_from
from feature_loop.forges.origin import Origin, PushRefused
from feature_loop.git.repo import Entry
from feature_loop.project.project import Project
from feature_loop.project.subjects import chore_subject

_TRIES = 5  # at a branch that others push to
_TITLE = "Wrap-ups of finished features"
_OWNER = "backlog"  # in a message, where a feature's id would be
_BODY = (
    "ralph may not push to `{base}`, so the wrap-ups of features that have landed gather here: each one's figures and "
    "learnings, and its row in the index. Only `{folder}` changes. Nothing waits for this; merge it when it suits you."
)


class Publisher:
    """Gets a wrap-up's documents to the base on GitHub."""

    def __init__(self, project: Project, client: Client, origin: Origin) -> None:
        self._project = project
        self._client = client
        self._origin = origin
        self._repo = project.repo
        self._base = project.base
        self._branch = f"ralph/wrap-ups-{project.base}"

    def publish(self, write: Writer) -> None:
        """Push the documents to the base, or add them to the rolling PR if the base does not allow that."""
        if not self._protected():
            with self._origin.turn(self._base):  # so that it can lose no race to ralph's own merges and wrap-ups
                if self._push_to_base(write):
                    return
        with self._origin.turn(self._branch):
            for _ in range(_TRIES):
                if self._add_to_rolling_pull(write):
                    return
        raise Unreachable(f"origin could not update {self._branch}.")

    def _protected(self) -> bool:
        """Whether the base is protected. Trying a push would not tell, since GitHub lets an administrator's through."""
        branch = self._client.rest("GET", f"branches/{quote(self._base)}")
        return bool(branch["protected"] or ruleset_rules(self._client, self._base))

    def _push_to_base(self, write: Writer) -> bool:
        for _ in range(_TRIES):
            self._origin.fetch(self._base)
            base = self._project.base_tip()
            commit = write(base)
            try:
                if commit == base or self._origin.push(commit, self._base):
                    self._origin.fetch(self._base)
                    return True
            except PushRefused:
                return False
        raise Unreachable(f"origin could not update {self._base}.")

    def _add_to_rolling_pull(self, write: Writer) -> bool:
        last = self._last_pull()
        self._origin.fetch(self._base)
        base = self._project.base_tip()
        tip = self._origin.fetch(self._branch)
        dropped = self._dropped_fork(base, tip) if tip else None
        commit = write(self._start(base, tip, last, dropped))
        if not self._repo.changed(base, commit):
            return True
        if not self._origin.push(commit, self._branch, replacing=tip if dropped else None):
            return False
        last = self._last_pull()  # it may just have been merged
        if not last or last["state"] != "open":
            body = _BODY.format(base=self._base, folder=self._project.config.features_dir)
            request = {"title": self._subject(_TITLE), "head": self._branch, "base": self._base, "body": body}
            url = self._client.rest("POST", "pulls", request)["html_url"]
            self._project.journal.emit("info", None, f"{self._base} is protected, so wrap-ups gather in {url}")
        return True

    def _last_pull(self) -> Any:
        return next(iter(pulls_from(self._client, self._branch, self._base)), None)

    def _dropped_fork(self, base: str, tip: str) -> str | None:
        """Return the commit that the rolling branch was built on, if the base has dropped it."""
        fork = self._repo.fork_in_reflog(self._project.base_ref, tip)
        if fork is None or self._repo.is_ancestor(fork, base):
            return None
        messages = self._repo.paths("log", "--no-merges", "--format=%B", f"{fork}..{tip}", "--")
        unmarked = (": wrap up", f"Merge {self._base}", f"Start again from {self._base}")  # by earlier releases
        if not all(f"\n{WRAP_UP_TRAILER} " in message or message.strip().endswith(unmarked) for message in messages):
            raise RalphError(
                f"{self._branch} on origin holds commits that {self._base} has dropped, and other people's, which "
                "ralph does not overwrite. Rebase or rename it there."
            )
        return fork

    def _start(self, base: str, tip: str | None, last: Any, dropped: str | None) -> str:
        """Return a commit on the base with what is not merged yet. It has the branch's history, unless `dropped`."""
        repo = self._repo
        config = self._project.config
        if tip is None or repo.is_ancestor(tip, base):
            return base
        if repo.is_ancestor(base, tip) and not dropped:
            return tip
        parents = [base] if dropped else [tip, base]
        if last and last["merged_at"] and last["head"]["sha"] == tip:  # squashed, and the branch was left
            return repo.commit(f"{base}^{{tree}}", parents, self._message(f"Start again from {self._base}"))
        merged = repo.merge(tip, base, since=dropped)
        edits: dict[str, Entry | None] = dict.fromkeys(merged.conflicts)
        if merged.conflicts:  # the rolling branch wins, and a file that it lacks is deleted
            edits.update(repo.files(tip, *merged.conflicts))
        for path in edits.keys() & {config.index_path, config.learnings_path}:  # people write to these too
            since = dropped or repo.merge_base(tip, base)
            newest, fork, ours = (repo.read(commit, path) or "" for commit in (base, since, tip))
            if path == config.index_path:
                edits[path] = repo.store(carry_rows(newest, fork, ours, config.statuses))
            else:
                edits[path] = repo.store(self._union(newest, fork, ours))
        return repo.commit(repo.edit_tree(merged.tree, edits), parents, self._message(f"Merge {self._base}"))

    def _subject(self, what: str) -> str:
        return chore_subject(self._project.config, _OWNER, what, default=what)

    def _message(self, what: str) -> str:
        return f"{self._subject(what)}\n\n{WRAP_UP_TRAILER} {_OWNER}"

    def _union(self, *texts: str) -> str:
        """Merge two versions of a text, keeping the lines of both. `texts` are one side, the fork and the other."""
        with tempfile.TemporaryDirectory(prefix="ralph-") as folder:
            files = [Path(folder, str(number)) for number in range(len(texts))]
            for file, text in zip(files, texts, strict=True):
                file.write_bytes(text.encode(errors="surrogateescape"))
            return self._repo.git("merge-file", "--union", "--stdout", *map(str, files)) + "\n"
