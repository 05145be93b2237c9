"""Reads the tables that `talosctl` prints, by their headers."""

import re
from collections.abc import Sequence

from talos_stack.clients.talos.errors import CallFailed

Row = dict[str, str]

_HEADING = re.compile(r"\S+( \S+)*")
_GAP = re.compile(r" {2,}")


def rows(output: str, *columns: str) -> list[Row]:
    """Each row's cells by their headings. Raises `CallFailed` unless it has these `columns`."""
    if not output.strip():
        return []
    header, *lines = output.splitlines()
    starts = {heading[0]: heading.start() for heading in _HEADING.finditer(header)}
    if missing := [column for column in columns if column not in starts]:
        raise CallFailed(
            f"`talosctl` printed a table with no column {missing[0]}. "
            "Fix: run `talos-stack tools -s STACK`, for the `talosctl` of the cluster's Talos."
        )
    split_lines = (_cells(line, list(starts.values())) for line in lines)
    return [dict(zip(starts, cells, strict=True)) for cells in split_lines if cells]


def file_names(output: str) -> list[str]:
    """What `list` printed. Up to Talos 1.13, bare names may come before the header."""
    header = re.search(r"(?m)^NODE +NAME$", output)
    start = header.start() if header else len(output)
    return [*output[:start].splitlines(), *(row["NAME"] for row in rows(output[start:], "NAME"))]


def _cells(line: str, starts: Sequence[int]) -> list[str]:
    """A line's cells, or none if the line only continues the last cell of the row above."""
    *padded, last = (
        line[start:end] for start, end in zip(starts, [*starts[1:], None], strict=True)
    )
    if all(re.fullmatch(r"(\S+( \S+)*)? {2,}", cell) for cell in padded):
        # Only the positions show which cell is empty.
        cells = [*padded, last]
    else:
        # After a cell of several lines, Go's tabwriter chooses the columns' widths anew.
        cells = _GAP.split(line, maxsplit=len(padded))
    is_row = len(cells) == len(starts) and cells[0].strip()
    return [cell.strip() for cell in cells] if is_row else []
