"""Whose an object is, where release 0.2 marked all that it applied as its own."""

import pytest

from talos_stack.clients.kubernetes.ownership import CREATED, MADE_BY, Standing, standing

MADE_AT, LATER = "2026-01-01T00:00:00Z", "2026-02-01T00:00:00Z"


def shared_with(manager, time=LATER, marks=(MADE_BY,)):
    entry = {"operation": "Update", "time": time, "fieldsV1": {"f:spec": {}}}
    metadata = {
        "annotations": dict.fromkeys(marks, "entry"),
        "creationTimestamp": MADE_AT,
        "managedFields": [entry | {"manager": "ours"}, entry | {"manager": manager}],
    }
    return {"metadata": metadata}


@pytest.mark.parametrize(
    ("live", "expected"),
    [
        (shared_with("kubectl-client-side-apply"), Standing.AMENDED),
        (shared_with("an-operator", time=MADE_AT), Standing.AMENDED),
        (shared_with("kubectl-rollout"), Standing.MADE),
        (shared_with("kubectl-client-side-apply", marks=(MADE_BY, CREATED)), Standing.MADE),
        (shared_with("pulumi-kubernetes-1a2b", marks=(MADE_BY, CREATED)), Standing.AMENDED),
    ],
)
def test_an_object_that_another_has_made_was_only_amended(live, expected):
    assert standing(live, "ours", was_applied=True) is expected
