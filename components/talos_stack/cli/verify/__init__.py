"""`talos-stack verify`: has a running cluster do real work, and reports on each part."""

import json
from dataclasses import asdict
from typing import Annotated

import typer

from talos_stack.addons.local_path import HELPER
from talos_stack.cli.options import ClusterName, SelectedStack


def verify(
    stack: SelectedStack = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the results as JSON.")] = False,
    timeout: Annotated[
        int, typer.Option(min=5, max=3600, help="Seconds for which a check is tried again.")
    ] = 90,
    outside_name: Annotated[
        str, typer.Option(help="A name outside the cluster that pods must be able to look up.")
    ] = "kubernetes.io",
    image: Annotated[str, typer.Option(help="The BusyBox image of its pods.")] = str(HELPER),
    cluster: ClusterName = None,
) -> None:
    """Try pods, network, DNS, volumes, URLs and each add-on. Exits with 1 if any part fails."""
    from talos_stack.cli.operations.live import LiveStack
    from talos_stack.cli.verify.report import is_passed, print_results
    from talos_stack.cli.verify.runner import Options, verify_stack

    live = LiveStack.open(stack, cluster)
    results = verify_stack(live, Options(timeout, outside_name, image))
    if as_json:
        checks = [asdict(result) for result in results]
        whole = {"stack": live.name, "passed": is_passed(results), "checks": checks}
        print(json.dumps(whole, indent=2))
    else:
        print_results(results)
    raise typer.Exit(0 if is_passed(results) else 1)
