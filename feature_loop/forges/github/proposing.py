"""Pushes a feature's branch, and keeps its one pull request true."""

import contextlib
import shlex
import time
from typing import Any

from feature_loop.backlog.features import redo_ref
from feature_loop.errors import RalphError
from feature_loop.forges.base import BaseRewritten, ForeignProposal, Proposal, Unreachable
from feature_loop.forges.github import stacks
from feature_loop.forges.github.body import answer_marker, answered_in, inert, marker, pull_body
from feature_loop.forges.github.client import Client, Refused
from feature_loop.forges.github.following import dropped_update, note_merge
from feature_loop.forges.github.pulls import pulls_from
from feature_loop.forges.github.rules import CLOSED
from feature_loop.forges.origin import Origin
from feature_loop.project.branch import Branch
from feature_loop.project.change import approval_of
from feature_loop.project.project import Project
from feature_loop.project.specs import is_new_work
from feature_loop.project.subjects import feature_subject
from feature_loop.store.lifecycle import Halt
from feature_loop.store.record import MergedPull, PullRecord
from feature_loop.text import one_line

DEQUEUE = "mutation($id: ID!) { dequeuePullRequest(input: {id: $id}) { clientMutationId } }"


class Proposer:
    """Finds, opens and updates one feature's pull request."""

    def __init__(self, project: Project, client: Client, origin: Origin, feature: str) -> None:
        self._project = project
        self._client = client
        self._origin = origin
        self._feature = feature
        self._branch = Branch(project, feature)

    def recall(self) -> bool:
        """Take in the feature's PR, if GitHub has one. That finds it again after a crash, or on another machine."""
        found = self._find()
        if not found:
            return False
        if self._merged_into_base(found):
            was_on_base = self._project.state.read_feature(self._feature).merged is not None
            return self._merged(found) or not was_on_base  # one that the base has dropped needs another PR
        if found["state"] == "open":
            self._require_own(found)
            known = self._remember(found)
            tip = self._origin.fetch(self._branch.name)
            if known.enqueued:
                self._withdraw(found)
            if not (tip and self._branch.exists()):
                self._take_in(tip)
            elif not self._branch.has_shed(tip):
                # ralph's own merges of the base are no news, and taking them in would void an approval.
                if update := dropped_update(self._project, known):
                    self._branch.take_in_update(*update)
                if tip not in known.heads:
                    self._take_in(tip)
        return True

    def propose(self, proposal: Proposal) -> str:
        """Push the commit, open or update the PR, and return its address."""
        if not proposal.parent:
            return self._propose(proposal)
        # The parent's branch must not be deleted between the look at it and the opening of a PR into it.
        # The base's turn comes first, as in a merge, or each could wait for the other.
        with self._origin.turn(self._project.base), self._origin.turn(proposal.parent):
            return self._propose(proposal)

    def _propose(self, proposal: Proposal) -> str:
        found = self._find()
        if found and self._merged(found):
            return str(found["html_url"])
        spent = None
        if found and self._merged_into_base(found):  # and the base has since been reset to before it
            spent, found = found["head"]["sha"], None
        ours = found is not None  # origin's branch
        if found and found["state"] == "closed":
            self._halt_if_newly_closed(found)
            if self._can_reopen(found):
                self._reopen(found)
            else:
                found = None

        self._origin.fetch(self._project.base)
        if self._branch.has_dropped_commits(proposal.commit):
            raise BaseRewritten(f"{self._project.base} has dropped commits that {self._branch.name} was built on.")
        known = self._known()
        if self._branch.sign(pushed_too=ours and known is not None and not known.shared):
            return str(found["html_url"]) if found else ""  # the branch has moved, so it is proposed again
        base = self._aim(found, proposal)
        if spent:  # its branch may be left, with commits that the one here lacks; the merged PR keeps them
            self._origin.push(proposal.commit, self._branch.name, replacing=spent)
        if not (self._origin.push(proposal.commit, self._branch.name) or (ours and self._replace(proposal.commit))):
            if not ours:
                raise RalphError(
                    f"origin has a branch {self._branch.name} that is not ralph's. Rename or delete it there."
                )
            self._take_in_pushes(proposal.commit)
            return str(found["html_url"]) if found else ""  # the branch has moved, so it is checked and proposed again

        if found:
            self._update(found, proposal)
            known = self._remember(found)
        else:
            found = self._open(proposal, base)
            known = self._remember(found, just_opened=True)
        self._answer(known, proposal)
        self._note_proposal(proposal, base)
        return str(found["html_url"])

    def _aim(self, pull: Any, proposal: Proposal) -> str:
        """Name the branch that the PR is to aim at, and move a stacked one there.

        That comes before the push, since only a push starts the checks that the new base asks for.
        """
        project, base = self._project, self._project.base
        if self._branch.is_stacked:
            base = stacks.publish_upstream(project, self._origin, self._branch, proposal.parent)
        if pull and pull["base"]["ref"] != base:
            stacks.aim(self._client, pull["number"], base)
            stacks.drop_join(project, self._origin, pull["base"]["ref"])
        return base

    def _note_proposal(self, proposal: Proposal, base: str) -> None:
        """Record the push. A stacked PR keeps its approving reviews for as long as it offers the same."""
        project = self._project
        offered = approval_of(project, self._feature, proposal.commit) if self._branch.former_upstreams() else None
        with project.state.edit_feature(self._feature) as record:
            pull = record.pull
            assert pull
            pull.alike = list(dict.fromkeys(pull.alike + pull.heads)) if offered and offered == pull.offered else []
            pull.offered = offered
            pull.base = None if base == project.base else base
            pull.note_proposal(proposal.commit, proposal.title, time.time())

    def _can_reopen(self, pull: Any) -> bool:
        """GitHub reopens no PR that is merged, or whose base branch is gone."""
        base = pull["base"]["ref"]
        return not pull["merged_at"] and (base == self._project.base or self._origin.fetch(base) is not None)

    def _merged_into_base(self, pull: Any) -> bool:
        return bool(pull["merged_at"]) and pull["base"]["ref"] == self._project.base

    def _require_own(self, pull: Any) -> None:
        """Raise if nothing shows that the open PR is ralph's, or that the user has adopted its branch."""
        if self._known() or self._branch.exists() or marker(self._feature) in (pull["body"] or ""):
            return
        name = self._branch.name
        fetch = shlex.join(["git", "fetch", "origin", f"{name}:{name}"])
        raise ForeignProposal(
            f"ralph did not open {pull['html_url']}, whose branch is {name}. To adopt it, so that its work lands with "
            f"the feature, run `{fetch}` and resume. To keep it out, rename that branch on GitHub and resume.",
            pull["head"]["sha"],
        )

    def _halt_if_newly_closed(self, pull: Any) -> None:
        """Pause the feature the first time that its PR is seen closed. Only a resume opens it again."""
        known = self._known()
        if not (known and known.closed):
            self._remember(pull)
            elsewhere = stacks.merged_elsewhere(pull["base"]["ref"], self._project.base)
            raise Halt("pr_closed", elsewhere if pull["merged_at"] else CLOSED)

    def _replace(self, commit: str) -> bool:
        """Push over a history that the branch has shed, if all of it is ralph's own. False if origin has another."""
        name, known = self._branch.name, self._known()
        tip = self._origin.fetch(name)
        if not (tip and self._branch.has_shed(tip)):
            return False
        if known and tip in known.heads and not known.shared and self._origin.push(commit, name, replacing=tip):
            return True
        command = shlex.join(["git", "push", f"--force-with-lease={name}:{tip}", "origin", name])
        raise RalphError(
            f"Its PR holds commits that {self._project.base} has dropped or that lack a signature, and perhaps other "
            f"people's, which ralph does not overwrite. {name} is rebuilt here without the former. Check that it lacks "
            f"nothing, and run `{command}`."
        )

    def _take_in(self, tip: str | None) -> None:
        """Merge what origin has into the branch, and remember if it is not all ralph's."""
        if tip is None:
            return
        with self._project.state.edit_feature(self._feature) as record:
            if record.pull and tip not in record.pull.heads:
                record.pull.shared = True
        self._branch.take_in(tip)

    def _take_in_pushes(self, commit: str) -> None:
        """Merge into the branch whatever stood in the way of pushing this commit."""
        self._take_in(self._origin.fetch(self._branch.name))
        self._branch.record_fork_point()
        if self._branch.tip() == commit:  # so it was no commit of anyone's
            raise Unreachable(f"origin could not update {self._branch.name}.")

    def _open(self, proposal: Proposal, base: str) -> Any:
        title = inert(one_line(feature_subject(self._project.config, self._feature, proposal.title), 200))
        request = {"title": title, "head": self._branch.name, "base": base, "body": pull_body(proposal)}
        return self._client.rest("POST", "pulls", request)

    def _update(self, pull: Any, proposal: Proposal) -> None:
        body = pull_body(proposal, pull.get("body") or "")
        if body != pull["body"]:
            self._client.rest("PATCH", f"pulls/{pull['number']}", {"body": body})

    def _find(self) -> Any:
        """Return the branch's open PR, or else the newest closed one that was ralph's, or None."""
        base = self._project.base
        if self._branch.former_upstreams() or self._project.config.stack:
            pulls = pulls_from(self._client, self._branch.name, None)
            pulls = [p for p in pulls if p["base"]["ref"] == base or stacks.is_stack_branch(p["base"]["ref"])]
        else:
            pulls = pulls_from(self._client, self._branch.name, base)
        for pull in pulls:
            if pull["state"] == "open":
                return pull
        known = self._known()
        for pull in pulls:
            if (known and pull["number"] == known.number) or marker(self._feature) in (pull["body"] or ""):
                landed = self._merged_into_base(pull)
                return None if landed and self._is_earlier_work(pull["merge_commit_sha"]) else pull
        return None

    def _is_earlier_work(self, landing: str) -> bool:
        """Whether, since this landing, the feature has been undone and redone, or its id has been used again."""
        redone = self._project.repo.is_ancestor(landing, redo_ref(self._feature))
        return redone or is_new_work(self._project, self._feature, landing)

    def _merged(self, pull: Any) -> bool:
        """Record the PR's merge, and say whether the base has it."""
        if not self._merged_into_base(pull):
            return False
        self._remember(pull)
        merged = MergedPull(pull["merge_commit_sha"], pull["head"]["sha"])
        return note_merge(self._project, self._origin, self._feature, pull["number"], merged)

    def _known(self) -> PullRecord | None:
        return self._project.state.read().record(self._feature).pull

    def _remember(self, pull: Any, just_opened: bool = False) -> PullRecord:
        known = self._known()
        is_new = not known or known.number != pull["number"]
        handled = self._answered(pull) if is_new and not (just_opened or pull["merged_at"]) else []
        with self._project.state.edit_feature(self._feature) as record:
            if is_new or not record.pull:
                record.pull = PullRecord(pull["number"], handled=handled)
            record.pr_url = pull["html_url"]
            record.pull.closed = pull["state"] == "closed" and not self._merged_into_base(pull)
            return record.pull

    def _answered(self, pull: Any) -> list[str]:
        """List the feedback that ralph's replies have answered.

        Anyone can write a marker, so only the account that opened the PR is believed.
        """
        comments = self._client.pages(f"issues/{pull['number']}/comments")
        own = (comment for comment in comments if comment["user"] and comment["user"]["login"] == pull["user"]["login"])
        return list(dict.fromkeys(key for comment in own for key in answered_in(comment["body"])))

    def _withdraw(self, pull: Any) -> None:
        """Take the PR out of GitHub's merge queue, which would merge it while the agent works, and refuse a push."""
        with contextlib.suppress(Refused):  # it has left already
            self._client.graphql(DEQUEUE, id=pull["node_id"])
        with self._project.state.edit_feature(self._feature) as record:
            assert record.pull
            record.pull.enqueued = False

    def _reopen(self, pull: Any) -> None:
        if not self._origin.fetch(self._branch.name):  # GitHub reopens a PR only with its branch as it was
            self._origin.push_as_it_is(pull["head"]["sha"], self._branch.name)
        try:
            self._client.rest("PATCH", f"pulls/{pull['number']}", {"state": "open"})
        except Refused as error:
            raise RalphError(f"{pull['html_url']} could not be reopened: {error.cause}") from error
        pull["state"] = "open"

    def _answer(self, pull: PullRecord, proposal: Proposal) -> None:
        """Reply on the PR to the reviews and red checks that this push answers."""
        if not pull.unanswered:
            return
        stamp = answer_marker(pull.handled)
        path = f"issues/{pull.number}/comments"
        account = proposal.account or "(it gave none)"
        quoted = "\n".join(f"> {line}" for line in account.splitlines())
        answered = " and ".join(pull.unanswered)
        text = f"Pushed {proposal.commit} in answer to {answered}. The agent's own account:\n\n{quoted}"
        try:
            if not any(stamp in comment["body"] for comment in self._client.pages(path)):
                self._client.rest("POST", path, {"body": f"{stamp}\n{inert(text)}"})
        except Refused as error:  # a locked conversation, say
            self._project.journal.emit("warning", self._feature, f"The answer was not posted. {error}")
