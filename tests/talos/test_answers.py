"""`talosctl`'s errors as types, and its tables as the source of Talos 1.12 to 1.14 prints them."""

from subprocess import CompletedProcess

import pytest

from talos_stack.clients.talos import errors
from talos_stack.clients.talos.tables import rows
from talos_stack.clients.talos.talosctl import Talosctl

NODE = "192.0.2.1"
MEMBERS = "ID|HOSTNAME|PEER URLS|CLIENT URLS|LEARNER"
STATUS = (
    "MEMBER|DB SIZE|IN USE|LEADER|RAFT INDEX|RAFT TERM|RAFT APPLIED INDEX|LEARNER|PROTOCOL|STORAGE"
    "|ERRORS"
)
SERVICES = "SERVICE|STATE|HEALTH|LAST CHANGE|LAST EVENT"
HANDSHAKE = "Unavailable desc = connection error: authentication handshake failed: tls: "
# Talos 1.14 always prints the column NODE. 1.12 and 1.13 do so only if the answer names its node.
either_form = pytest.mark.parametrize("has_node", [True, False], ids=["1.12-1.14", "1.12-1.13"])


def table(header, *lines, has_node=True):
    """As Go's tabwriter lays it out with a padding of 3. The last cell is not padded."""
    grid = [header.split("|"), *(line.split("|") for line in lines)]
    if has_node:
        grid = [["NODE", *grid[0]], *([NODE, *cells] for cells in grid[1:])]
    widths = [max(map(len, column)) + 3 for column in zip(*grid, strict=True)][:-1]
    return "".join(f"{''.join(map(str.ljust, cells, widths))}{cells[-1]}\n" for cells in grid)


@pytest.fixture
def printing(monkeypatch):
    def client(output):
        monkeypatch.setattr(Talosctl, "run", lambda *_: CompletedProcess([], 0, output))
        return Talosctl("")

    return client


@either_form
def test_a_member_that_has_not_started_goes_by_its_id(printing, has_node):
    started = (
        "a1|cp1|https://192.0.2.1:2380,https://[2001:db8::1]:2380|https://192.0.2.1:2379|false"
    )
    output = table(MEMBERS, started, "b2||https://192.0.2.2:2380||true", has_node=has_node)
    assert printing(output).etcd_members(NODE) == [
        ("a1", "cp1", "192.0.2.1", False),
        ("b2", "b2", "192.0.2.2", True),
    ]


@either_form
def test_the_status_of_etcd(printing, has_node):
    def leads(leader, complaints=""):
        row = f"a1|2.1 MB|1.3 MB (61.90%)|{leader}|70|2|70|false|3.6.5||{complaints}"
        return printing(table(STATUS, row, has_node=has_node)).leads_etcd(NODE)

    assert (leads("a1"), leads("b2")) == (True, False)
    with pytest.raises(errors.CallFailed, match=r"^it has no leader$"):
        leads("0000000000000000")
    with pytest.raises(errors.CallFailed, match=r"^memberID:1 alarm:NOSPACE$"):
        leads("a1", "memberID:1  alarm:NOSPACE")


def test_the_rows_after_an_event_of_several_lines_have_other_widths(printing):
    above = table(SERVICES, "ext-iscsi-daemon|Failed|?|1h2m3s ago|2 errors occurred:")
    below = table("||||", "etcd|Preparing|?|5s ago|Running pre state", "trustd|Waiting|?|5s ago|")
    output = above + "   * no disk\nand no more\n\n" + below.partition("\n")[2]
    assert [(row["SERVICE"], row["LAST EVENT"]) for row in rows(output)] == [
        ("ext-iscsi-daemon", "2 errors occurred:"),
        ("etcd", "Running pre state"),
        ("trustd", ""),
    ]
    assert printing(output).etcd_state(NODE) == "Preparing"
    assert printing(above).etcd_state(NODE) == "Waiting"


@pytest.mark.parametrize(
    ("output", "holds_data"),
    [
        (table("NAME", "."), False),
        (table("NAME", ".", "member"), True),
        (table("NAME", ".", "NAME"), True),
        (".\n" + table("NAME"), False),
        (".\nmember\n" + table("NAME"), True),
        ("", False),
    ],
)
def test_a_listing(printing, output, holds_data):
    assert printing(output).holds_etcd_data(NODE) is holds_data


def test_columns_are_found_by_name_and_a_missing_one_is_named(printing):
    output = table("LEARNER|ZONE|PEER URLS|HOSTNAME|ID", "true|a|https://192.0.2.1:2380|cp1|a1")
    assert printing(output).etcd_members(NODE) == [("a1", "cp1", NODE, True)]
    with pytest.raises(errors.CallFailed, match=r"a table with no column MEMBER\. Fix: run `"):
        printing(output).leads_etcd(NODE)


@pytest.mark.parametrize(
    ("status", "kind"),
    [
        ("NotFound desc = no such file", errors.NotFound),
        ("AlreadyExists desc = etcd data directory is not empty", errors.AlreadyExists),
        ("PermissionDenied desc = not authorized", errors.Unauthorized),
        ("Unimplemented desc = API is not implemented in maintenance mode", errors.MaintenanceMode),
        ("Unavailable desc = connect: connection refused", errors.Unavailable),
        ("Canceled desc = grpc: the client connection is closing", errors.Unavailable),
        (f"{HANDSHAKE}x509: certificate signed by unknown authority", errors.ForeignAuthority),
        (f"{HANDSHAKE}x509: certificate has expired", errors.UntrustedNode),
        ("Unavailable desc = error reading server preface: EOF", errors.ClientRejected),
        ("InvalidArgument desc = bad label 'maintenance mode'", errors.InvalidArgument),
        ("Unknown desc = rpc error: code = InvalidArgument desc = no", errors.InvalidArgument),
        ("FailedPrecondition desc = time is not in sync yet", errors.CallFailed),
    ],
)
def test_a_failure_gets_its_type_and_keeps_its_words(status, kind):
    failure = errors.failure_of(f"error: rpc error:\n\tcode = {status}\n")
    assert (type(failure), str(failure)) == (kind, f"error: rpc error: code = {status}")
