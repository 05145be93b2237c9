"""What the engine says during a restore, cut down to what changes and what goes wrong."""

import json
from collections.abc import Iterable

from talos_stack.clients.pulumi_cli import without_colour_tags
from talos_stack.clients.pulumi_errors import RunFailed, failure_of
from talos_stack.common.documents import Document, dig
from talos_stack.lifecycle.history import DYNAMIC

# A refresh reports what it finds as updates and deletions, so those are left out.
_DONE = {"create": "Created", "replace": "Replaced"}


class EngineOutput:
    """Sorts the engine's diagnostics into errors, and text that is only shown."""

    def __init__(self) -> None:
        self.errors: list[str] = []
        self._has_paused = False

    @property
    def only_paused(self) -> bool:
        """Whether the run did all of its part, and then failed on purpose. See `pause`."""
        return self._has_paused and not self.errors

    def note(self, diagnostic: Document) -> str:
        """Returns the text to show, if any."""
        text = without_colour_tags(diagnostic["message"]).removeprefix("error:").strip()
        if diagnostic["severity"] != "error":
            return "" if diagnostic["severity"] == "debug" else text
        self._has_paused |= not text
        if not text or isinstance(failure_of(text), RunFailed):
            return ""
        self.errors.append(f"error: {text}")
        return self.errors[-1]

    def show(self, events: Iterable[str]) -> None:
        """Takes the lines of `pulumi up --json` as they come."""
        for line in events:
            event = json.loads(line) if line.startswith("{") else {}
            diagnostic, step = event.get("diagnosticEvent"), dig(event, "resOutputsEvent.metadata")
            if text := self.note(diagnostic) if diagnostic else _change_in(step):
                print(text, flush=True)


def _change_in(step: Document | None) -> str:
    if not step or step["op"] not in _DONE or DYNAMIC in step["type"]:
        return ""
    kind, name = step["type"].rpartition(":")[2], step["urn"].split("::", 3)[3]
    return f"{_DONE[step['op']]} the {kind} {name}." if dig(step, "new.custom") else ""
