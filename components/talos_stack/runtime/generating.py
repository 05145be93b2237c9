"""Calls of the generator from a program, whose arguments are Outputs."""

import asyncio
from collections.abc import Callable
from typing import Any

import pulumi

from talos_stack.common.documents import leaves
from talos_stack.common.errors import StackError
from talos_stack.common.masking import masked_refusal


def generated(
    subject: str, generate: Callable[..., str], *arguments: pulumi.Input[Any]
) -> pulumi.Output[str]:
    async def call(values: list[Any]) -> str:
        try:
            # The program goes on registering resources while `talosctl` runs.
            return await asyncio.to_thread(generate, *values)
        except StackError as error:
            # `talosctl` quotes the patch that it refuses, and we cannot tell its secrets here.
            said = masked_refusal(str(error), [text for _, text in leaves(values)])
            raise pulumi.RunError(
                f"Cannot generate the configuration of {subject}: {said}\n"
                "    Fix: run `talos-stack check`, and see that `talosctl` is as new as the nodes."
            ) from None

    return pulumi.Output.secret(pulumi.Output.all(*arguments).apply(call))
