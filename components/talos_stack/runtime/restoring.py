"""The roster's part of a restore: the machines, etcd and the kubelets."""

from base64 import b64decode
from dataclasses import replace

from talos_stack.common.documents import dig, load_all
from talos_stack.common.waiting import progress
from talos_stack.lifecycle import runner, stored
from talos_stack.lifecycle.clients import Clients
from talos_stack.lifecycle.recovery.plan import Goal, Recovery
from talos_stack.lifecycle.recovery.restore import Assignment
from talos_stack.runtime.dynamic import Props


def restore_nodes(clients: Clients, assignment: Assignment, olds: Props, news: Props) -> Props:
    """Restores the nodes, and returns roster outputs from which an ordinary run can continue."""
    observer, wanted = clients.observer, clients.wanted
    authority = dig(load_all(news["configurations"]["controlplane"])[0], "cluster.ca.crt")
    goal = Goal(
        assignment.restore,
        assignment.snapshot(),
        "" if observer.rotation else b64decode(authority).decode(),
        assignment.is_etcd_restored,
    )
    runner.await_new_machines(clients)
    recovery = Recovery(observer.record, wanted, observer.everything(wanted.by_name), goal)
    planned = recovery.plan()
    with observer.with_record(recovery.now.record) as informed:
        runner.run(replace(clients, observer=informed), planned, to_the_end=True)
    for note in planned.notes:
        progress(f"warning: {note}")
    # The intent lists the nodes that leave only for as long as the roster is behind it.
    is_settled = observer.record.is_settled and not recovery.now.leaving
    return {
        "state": stored.as_text(recovery.reached),
        "revision": (news if is_settled else olds)["revision"],
        "secrets": olds.get("secrets", news["secrets"]),
        "fingerprints": olds.get("fingerprints", {}),
    }
