"""Commands in processes of their own."""

import contextlib
import os
import signal
import subprocess
import sys
import time
from functools import partial

import psutil

ABREAST = [sys.executable, "-m", "abreast"]


@contextlib.contextmanager
def started(*arguments, program=ABREAST, **settings):
    # A shell that runs the tests in the background has them ignore Ctrl-C.
    heed = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    usual = {"text": True, "start_new_session": True, "preexec_fn": heed, "stderr": subprocess.PIPE}
    with psutil.Popen([*program, *map(str, arguments)], **usual | settings) as job:
        try:
            yield job
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(job.pid, signal.SIGKILL)


def wait_until(condition):
    deadline = time.monotonic() + 180
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
