"""A process stays itself when the clock is set."""

import itertools
import os

import psutil

from feature_loop.store.process import Process


def test_a_live_process_is_found_while_the_clock_is_being_set(monkeypatch):
    before = Process.current()
    # The kernel gives the boot time as the clock less the uptime, and psutil shifts its start times by that.
    boot_times = itertools.count(psutil.boot_time(), 3600)
    monkeypatch.setattr(psutil._psplatform, "boot_time", lambda: next(boot_times))

    assert Process.current() == before
    assert before.find().pid == os.getpid()


def test_a_label_that_a_released_version_stored_names_the_same_process_and_no_other():
    started = psutil.Process().create_time() - (psutil.boot_time() if psutil.LINUX else 0)

    assert Process.from_label(f"{os.getpid()}:{started}").find().pid == os.getpid()
    assert Process.from_label(f"{os.getpid()}:{started - 1}").find() is None
