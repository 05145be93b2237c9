"""Calls of a provider's functions, whose failures the SDK would show as a traceback."""

from typing import NoReturn, TypeVar

import pulumi

from talos_stack.clients.pulumi_errors import (
    EngineHungUp,
    FunctionFailed,
    UnknownFunction,
    failure_of,
)

Result = TypeVar("Result")


def explained(call: pulumi.Output[Result], what: str, fix: str = "") -> pulumi.Output[Result]:
    def explain(error: Exception) -> NoReturn:
        failure = failure_of(str(error))
        if isinstance(failure, EngineHungUp):
            raise pulumi.RunError("Pulumi stopped the run before the program had finished.")
        if not isinstance(failure, FunctionFailed | UnknownFunction):
            raise error
        raise pulumi.RunError(f"{what}: {failure}" + (f"\n    Fix: {fix}" if fix else ""))

    return call.recover(explain)
