"""Kills a command of the lab, with all that it has started."""

import signal
import subprocess
from contextlib import suppress

import psutil


def kill_at(lab, command, step, subject=None):
    """Kills it just as the lab has done a step, and clears the stack's lock."""
    quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
    process = lab.start(*command, start_new_session=True, **quiet)

    def kill(event):
        if event.step == step and subject in (None, event.subject):
            with suppress(psutil.Error):
                # Pulumi starts its plugins in process groups of their own.
                for member in (parent := psutil.Process(process.pid), *parent.children(True)):
                    member.kill()

    lab.steps.watchers.append(kill)
    assert process.wait(240) == -signal.SIGKILL, f"the command never came to the step {step}"
    lab.steps.watchers.remove(kill)
    lab.pulumi("cancel", "--yes")
