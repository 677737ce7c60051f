"""The builder's conversation: which calls resume it, and where it is kept between them.

It is in the agent's own history only while the builder runs. The rest of the time ralph holds it, on the host. So it
outlives a container or a pod, no reviewer or gate finds it in the sandbox, and the user's own history stays clean.
"""

import io
from contextlib import suppress

from feature_loop.agents.base import Outcome, Request
from feature_loop.agents.configured import ConfiguredAgent
from feature_loop.config import Step
from feature_loop.engine.call import Reply, agent_variables
from feature_loop.errors import RalphError
from feature_loop.feature.job import Job
from feature_loop.paths import conversation_file, read_if_there
from feature_loop.sandboxes.base import Command, capture
from feature_loop.store.durable import replace_file
from feature_loop.store.record import Conversation

_LARGEST = 256 << 20  # bytes
# What crosses is the transcript's path on one line, and then its content. The host follows no such path.
_TAKE_OUT = """
cd "{folder}" || exit 0
for file in {transcript}; do
    [ -f "$file" ] || continue
    printf '%s\\n' "$file"
    cat "$file" || exit
    ({forget}) >/dev/null || true
    break
done
"""
_PUT_BACK = """
umask 077
mkdir -p "{folder}" && cd "{folder}" && IFS= read -r file && mkdir -p "${{file%/*}}" && cat >"$file"
"""


class Memory:
    """One call's dealings with the builder's conversation. A reviewer has none, and only waits for it to be away."""

    def __init__(self, job: Job, step: Step, agent: ConfiguredAgent) -> None:
        self._job = job
        self._agent = agent
        self._sandbox = job.workspace.checkout.sandbox
        self._history = agent.driver.history(self._sandbox.contained)
        self._file = conversation_file(job.project.root, job.id)
        self._building = step != "review"
        self.take_out()  # what a killed process left
        self._resumed = job.work.conversation if self._carries_on(step) else None
        self._kept = read_if_there(self._file) if self._resumed else None

    @property
    def resumes(self) -> bool:
        return self._kept is not None

    def request(self) -> Request:
        """Return how to call the builder."""
        resume = self._resumed.id if self._resumed and self.resumes else None
        return Request(remember=self._history is not None, resume=resume)

    def spent(self) -> Outcome:
        """Return what the conversation has cost before this call."""
        return self._history.spent(self._kept) if self._history and self._kept else Outcome()

    def put_back(self) -> None:
        """Give the agent the conversation that the call resumes, or drop the one that it replaces."""
        if not self._building:
            return
        if not (self._resumed and self._kept):
            self._drop()
            return
        self.note_id(self._resumed.id)
        with suppress(RalphError):  # the agent then finds none, and a fresh call follows
            self._run(self._agent, _PUT_BACK, self._resumed, stdin=self._kept)

    def note_id(self, conversation: str) -> None:
        """Record the conversation at once, so that it can be found if this process is killed."""
        job = self._job
        if self._building:
            agent, sandbox = self._agent.settings.name, job.config.sandbox.kind
            job.work.conversation = Conversation(conversation, agent, sandbox, cut_short=True, in_sandbox=True)
            job.save()

    def note_reply(self, reply: Reply) -> None:
        """Record whether the call got to its end."""
        if self._building and (conversation := self._job.work.conversation):
            stopped = self._job.cancel.requested and reply.outcome.error
            conversation.cut_short = bool(reply.outcome.fault or reply.capped or stopped)

    def end(self, reply: Reply) -> None:
        """Drop a conversation that is of no use to a later call."""
        never_began = reply.outcome.error and not (self.resumes or reply.worked)
        if self._building and (reply.forgot or reply.outcome.context_full or never_began):
            self._drop()

    def take_out(self) -> None:
        """Move the conversation from the agent's history to ralph's own file."""
        conversation = self._job.work.conversation
        if not (conversation and conversation.in_sandbox):
            return
        taken = io.BytesIO()
        try:
            for agent in (self._agent, *self._job.project.agents):  # a killed process may have called another
                if self._is_of(agent, conversation):
                    self._run(agent, _TAKE_OUT, conversation, into=taken)
                    break
            if not taken.getvalue():
                self._drop()
                return
            self._file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)  # it may quote a key
            replace_file(self._file, taken.getvalue(), self._file.with_name(f"{self._file.name}.tmp"), sync=False)
        except RalphError:  # whatever is wrong with the sandbox or the disk, saving the work reports it
            self._drop()
            return
        conversation.in_sandbox = False
        self._job.save()

    def _carries_on(self, step: Step) -> bool:
        work = self._job.work
        if step in ("review", "replan") or not (work.conversation and self._is_of(self._agent, work.conversation)):
            return False
        return step in ("fix", "resolve") or work.conversation.cut_short or bool(work.request)

    def _is_of(self, agent: ConfiguredAgent, conversation: Conversation) -> bool:
        """Whether this agent's program had the conversation, in this kind of sandbox."""
        return (conversation.agent, conversation.sandbox) == (agent.settings.name, self._job.config.sandbox.kind)

    def _drop(self) -> None:
        self._job.work.conversation = None
        self._file.unlink(missing_ok=True)

    def _run(
        self,
        agent: ConfiguredAgent,
        script: str,
        conversation: Conversation,
        stdin: bytes = b"",
        into: io.BytesIO | None = None,
    ) -> None:
        if history := agent.driver.history(self._sandbox.contained):
            script = script.format(folder=history.folder, transcript=history.transcript, forget=history.forget)
            argv = ["sh", "-c", f"id=$0\n{script}", conversation.id]
            env = agent_variables(self._job.project, agent, self._sandbox)
            capture(self._sandbox, Command(argv, stdin, env, for_model=True), into, _LARGEST)
