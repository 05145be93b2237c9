"""The plan for the releases that a program declares itself, with `HelmRelease`.

They come one by one, so each is planned as it is declared. Which have gone is known only at the
end. Pulumi deletes after that, and deletes nothing if the program fails.
"""

import asyncio
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple
from weakref import WeakKeyDictionary

import pulumi

from talos_stack.common.errors import StackError
from talos_stack.lifecycle.history import History
from talos_stack.lifecycle.platform import recorded
from talos_stack.lifecycle.platform.changes import Change, Uninstall, changes
from talos_stack.lifecycle.platform.contents import Contents, Owner, Release
from talos_stack.lifecycle.platform.findings import Finding
from talos_stack.lifecycle.platform.plan import PlatformPlan, plan
from talos_stack.lifecycle.recovery.restore import Assignment, Part
from talos_stack.lifecycle.stack_plan import StackPlan, clear_the_way, findings_of
from talos_stack.runtime.announcing import announce
from talos_stack.runtime.history import history_of_this_stack

if TYPE_CHECKING:
    from talos_stack.clients.kubernetes.api import KubernetesApi

_OF_PROGRAMS: WeakKeyDictionary[pulumi.Resource, "OwnReleases"] = WeakKeyDictionary()


def owner_named(component: str, destroy_data: bool) -> Owner:
    return Owner(f"HelmRelease {component}", destroy_data, "`destroy_data=True`")


class _Recorded(NamedTuple):
    release: Release
    provider: str | None
    """The name of its provider. A state from before release 0.3.0 does not have it."""


class OwnReleases:
    def __init__(self, history: History) -> None:
        self.history = history
        self._undeclared = list(self._recorded())
        if self._undeclared:
            loop = asyncio.get_event_loop()
            before = asyncio.all_tasks(loop)
            # The program ends only when every Output has resolved.
            pulumi.Output[None].from_input(self._plan_removals())  # type: ignore[arg-type]
            self._not_awaited = {asyncio.current_task(loop), *asyncio.all_tasks(loop) - before}
            """The program's task and this wait's task. Awaiting either would deadlock."""

    @staticmethod
    def of_this_program(history: History | None = None) -> "OwnReleases":
        root = pulumi.runtime.get_root_resource()
        assert root, "only a Pulumi program declares releases"
        if root not in _OF_PROGRAMS:
            _OF_PROGRAMS[root] = OwnReleases(replace(history or history_of_this_stack(), prefix=""))
        return _OF_PROGRAMS[root]

    def declare(self, release: Release, provider: str) -> PlatformPlan:
        """A component that was renamed with an alias is known by its release."""
        by_name = (old for old in self._undeclared if old.release.owner.name == release.owner.name)
        by_path = (
            old
            for old in self._undeclared
            if old.release.path == release.path and old.provider in (None, provider)
        )
        before: tuple[Release, ...] = ()
        if old := next(by_name, None) or next(by_path, None):
            self._undeclared.remove(old)
            before = (replace(old.release, owner=release.owner),)
            if old.provider not in (None, provider):
                # Under another cluster's provider, Pulumi uninstalls it from this one.
                moved = self._plan([Uninstall(before[0], is_moved=True)], old.provider)
                self._announced(moved, old.provider)
        planned = self._plan(changes(Contents(before), Contents((release,))), provider)
        return self._announced(planned, provider)

    async def _plan_removals(self) -> None:
        """Runs after the program's own code, and waits, as an `apply` may still add a release."""
        self._not_awaited.add(asyncio.current_task())
        while self._undeclared and (others := asyncio.all_tasks() - self._not_awaited):
            await asyncio.wait(others)
        for release, provider in self._undeclared:
            planned = self._plan(changes(Contents((release,)), Contents()), provider)
            self._announced(planned, provider)

    def _plan(self, pending: list[Change], provider: str | None) -> PlatformPlan:
        # The earlier runs of a restore end before the program has declared these.
        if (assignment := Assignment.of_this_run()) and assignment.part is not Part.REST:
            return PlatformPlan()
        with ExitStack() as opened:
            try:
                api = opened.enter_context(self._connect(provider)) if pending else None
            except StackError as error:
                # Only a deletion is refused for a cluster that this program has no way to ask.
                deletions = [change for change in pending if isinstance(change, Uninstall)]
                findings = dict.fromkeys(pending, Finding())
                return plan(findings | dict.fromkeys(deletions, Finding(str(error))))
            return plan(findings_of(pending, lambda: api) if api else {})

    def _announced(self, planned: PlatformPlan, provider: str | None) -> PlatformPlan:
        whole = StackPlan(planned.refusals, planned.unchecked, platform=planned)
        try:
            announce(whole, "Nothing was deleted.")
            if planned.has_leftovers and not pulumi.runtime.is_dry_run():
                with self._connect(provider) as api:
                    clear_the_way(planned, api, 0)
        except StackError as error:
            raise pulumi.RunError(str(error)) from None
        return planned

    def _connect(self, provider: str | None) -> "KubernetesApi":
        from talos_stack.clients.kubernetes.api import KubernetesApi

        providers = self.history.every("pulumi:providers:kubernetes")
        names = [provider] if provider is not None else list(providers)
        try:
            (name,) = names
            if providers[name].get("context") or providers[name].get("cluster"):
                raise StackError("its provider does not use the kubeconfig's current context")
            return KubernetesApi(providers[name]["kubeconfig"])
        except (KeyError, StopIteration, TypeError, ValueError):
            raise StackError(
                "its provider has no kubeconfig with a client certificate, to ask the cluster with"
            ) from None

    def _recorded(self) -> Iterator[_Recorded]:
        components = self.history.every(recorded.HELM_RELEASE)
        for urn, outputs in self.history.resources.items():
            _, _, types, name = urn.split("::", 3)
            is_own = recorded.PLATFORM not in types.split("$")
            if is_own and types.endswith(f"{recorded.HELM_RELEASE}${recorded.RELEASE}"):
                component = components.get(name, {})
                owner = owner_named(name, bool(component.get("destroyData")))
                release = recorded.release_in(outputs, component, owner)
                yield _Recorded(release, component.get("provider"))
