"""A month's cost on Hetzner, from the lab's made-up prices."""

import httpx2
import pytest

from support.stacks import hetzner, settings
from talos_stack.lifecycle.history import History
from talos_stack.rehearsal.sites.hetzner.views import prices
from talos_stack.sites.hetzner.cost import monthly_cost

BURST = {"role": "worker", "plan": "cpx32", "min": 1, "max": 3}


@pytest.mark.parametrize(
    ("edit", "cost"),
    [
        # 3 x 16.50 and 2 x 32.50 for servers with their addresses, and two floating IPs of 3.00.
        ({}, "0.00 -> 120.50 EUR/month, without VAT."),
        ({"site.loadBalancer": "lb21"}, "0.00 -> 129.50 EUR/month"),
        # The seed server costs 4.50, and its snapshot 0.02.
        ({"pools.burst": BURST}, "0.00 -> 141.52 to 174.52 EUR/month"),
        ({"pools.workers.plan": "cpx41"}, "unknown, since Hetzner has no price in fsn1 for a part"),
    ],
)
def test_each_part_of_the_stack_is_counted(edit, cost, monkeypatch):
    monkeypatch.setattr(
        httpx2, "get", lambda *_, **__: httpx2.Response(200, json={"pricing": prices()})
    )
    assert monthly_cost(settings(hetzner(edit)), History(), "token").startswith(cost)
