import subprocess
import sys

from tests.support.translations import PROJECT_ROOT

SIGNAL_DURING_FORK_SCRIPT = """
import os, signal
from jobs.supervisor import ChildProcess, Supervisor, exit_on_signals, supervise_processes

exit_on_signals()
os.register_at_fork(after_in_parent=lambda: signal.raise_signal(signal.SIGTERM))
polls = iter([False, True])
with Supervisor() as supervisor:
    supervisor.start_children(ChildProcess("child", signal.pause, signal.SIGKILL))
    supervise_processes(supervisor, until=lambda: next(polls))
print("still supervising")
"""


def test_stop_signal_during_a_fork_is_not_lost():
    command = [sys.executable, "-c", SIGNAL_DURING_FORK_SCRIPT]
    result = subprocess.run(command, cwd=PROJECT_ROOT, capture_output=True, text=True, timeout=60)
    assert (result.returncode, result.stdout) == (0, "")
    assert "Exception ignored" in result.stderr
