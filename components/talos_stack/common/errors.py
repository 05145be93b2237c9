"""The error that users see."""


class StackError(Exception):
    """A failure whose message says all that the user needs, so it is shown with no traceback."""
