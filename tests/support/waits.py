"""Waiting for what the lab does by itself."""

from talos_stack.common.waiting import NotYet, wait_for


def until(condition):
    def check():
        if not (found := condition()):
            raise NotYet("it is not so")
        return found

    return wait_for("the lab", check, 60)


def finished(work):
    """Calls something that raises `NotYet` until it no longer does."""
    return wait_for("it to finish", work, 60)
