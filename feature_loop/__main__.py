"""The process that feature loops are forked from, so that the imports are paid for once a run and shared in memory.

Its stdin is a socket. Each byte on it comes with two descriptors: a new socket, and the loop's log. The new socket
brings an assignment, and takes back two lines: the loop's pid, and in the end its exit code.
"""

import contextlib
import gc
import os
import select
import signal
import socket
import sys
import traceback
from dataclasses import replace
from pathlib import Path
from typing import NoReturn

import msgspec

from feature_loop import process
from feature_loop.assignment import Assignment
from feature_loop.backlog.index import parse_index
from feature_loop.engine import prompts
from feature_loop.errors import RalphError
from feature_loop.landing.audit.rules import Rules
from feature_loop.landing.landed import trailers
from feature_loop.project import Project
from feature_loop.repo import Repo

_FORKS_BETWEEN_WARMINGS = 16  # a loop reads for itself what the base has gained since


class Nursery:
    def __init__(self) -> None:
        self._control = socket.socket(fileno=0)
        self._alarm, self._bell = socket.socketpair()
        self._children: dict[int, socket.socket] = {}
        self._project: Project | None = None
        self._forks = 0

    def serve(self) -> None:
        self._bell.setblocking(False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.set_wakeup_fd(self._bell.fileno(), warn_on_full_buffer=False)
        while True:
            if self._alarm in select.select([self._control, self._alarm], [], [])[0]:
                self._alarm.recv(4096)
                self._report_exits()
                continue
            request, descriptors, _, _ = socket.recv_fds(self._control, 1, 2)
            if not request:
                signal.set_wakeup_fd(-1)  # loops may still end after the bell is closed
                return
            self._start(socket.socket(fileno=descriptors[0]), log=descriptors[1])
            os.close(descriptors[1])

    def _start(self, line: socket.socket, log: int) -> None:
        with line.makefile("rb") as reader:
            assignment = reader.readline()
        if not assignment.endswith(b"\n"):  # the orchestrator died while asking
            line.close()
            return
        job = self._with_warm_project(msgspec.json.decode(assignment, type=Assignment))
        if (pid := os.fork()) == 0:
            self._become_loop(job, line, log)
        self._children[pid] = line
        _tell(line, pid)

    def _with_warm_project(self, assignment: Assignment) -> Assignment:
        if assignment.project != self._project:
            self._project, self._forks = assignment.project, 0
        if self._forks % _FORKS_BETWEEN_WARMINGS == 0:
            _warm(self._project)
        self._forks += 1
        return replace(assignment, project=self._project)

    def _become_loop(self, assignment: Assignment, line: socket.socket, log: int) -> NoReturn:
        code = 1
        try:
            os.setsid()
            signal.set_wakeup_fd(-1)
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            for source, target in ((line.fileno(), 0), (log, 1), (log, 2)):
                os.dup2(source, target)
            for other in (self._alarm, self._bell, *self._children.values()):
                other.close()
            os.chdir(assignment.project.root)
            code = process.main(assignment)
            sys.stdout.flush()
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(code)

    def _report_exits(self) -> None:
        for pid in list(self._children):
            ended, status = os.waitpid(pid, os.WNOHANG)
            if ended:
                with self._children.pop(pid) as line:
                    _tell(line, os.waitstatus_to_exitcode(status))


def _warm(project: Project) -> None:
    """Fill the caches that every loop would fill for itself. The results are not used here."""
    with contextlib.suppress(RalphError, OSError):  # a loop that meets it again can report it
        _ = project.agent, project.journal, project.repo.identity, project.repo.global_ignore_file
        project.agent_checkout("")  # imports its kind of sandbox, and starts nothing
        trailers(project.repo, project.base_tip())
        # Every wrap-up reads the index again, and all rows but one will be as they are now.
        parse_index(project.repo.read(project.base_tip(), project.config.index_path) or "")
    project.repo.close()
    gc.freeze()  # or each child's collector would copy every page


def _tell(line: socket.socket, number: int) -> None:
    with contextlib.suppress(OSError):
        line.sendall(b"%d\n" % number)


if __name__ == "__main__":
    with contextlib.suppress(RalphError, OSError):  # while the orchestrator is still checking the base
        prompts.compile_ahead(Repo.discover(Path.cwd()).root)
    Rules({}, gates={}, setup=None, protected=(), features_dir="").reads("x/y")  # compiles the audit's patterns
    Nursery().serve()
