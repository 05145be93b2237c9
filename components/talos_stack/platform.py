"""Everything inside the cluster, installed in the order that the add-ons declare."""

from collections.abc import Sequence
from typing import Any

import pulumi
import pulumi_kubernetes as k8s

from talos_stack.addons import install as steps
from talos_stack.bootstrap_secrets import BootstrapSecrets, BootstrapSecretsSettings
from talos_stack.common.documents import Document, without_empty
from talos_stack.helm_release import HelmRelease, Planned, ReleaseSettings
from talos_stack.lifecycle.platform.recorded import PARTS, PLATFORM
from talos_stack.lifecycle.platform.wanted import Applied, moved_out, name_of, record_of
from talos_stack.lifecycle.recovery.restore import Part
from talos_stack.render.platform import PlatformRendering
from talos_stack.runtime.cluster_resources import Bundle, Connection, HandEdits, ServedKinds
from talos_stack.runtime.component import Component, part
from talos_stack.runtime.handover import Handover, is_taken, left_alone, warn_of_a_second_release
from talos_stack.runtime.objects import KubernetesObject, Namespace
from talos_stack.runtime.preflight import Checked
from talos_stack.runtime.resolver import Resolver
from talos_stack.runtime.secrets import Generated
from talos_stack.runtime.user_manifests import Manifests
from talos_stack.talos_cluster import TalosCluster


class Platform(Component):
    def __init__(
        self,
        rendering: PlatformRendering,
        talos: TalosCluster,
        resolver: Resolver,
        checked: Checked,
        opts: pulumi.ResourceOptions,
    ) -> None:
        stack = rendering.stack
        # The provider decides once whether the API is reachable. This kubeconfig waits for it.
        self.provider = k8s.Provider(
            part(opts, "kubernetes"),
            kubeconfig=talos.kubeconfig,
            # Else a kubeconfig that is unknown in a preview would replace all that is installed.
            cluster_identifier=stack.name,
            enable_secret_mutable=True,
            # Else a field that was changed by hand could never be put back.
            enable_patch_force=True,
            # Else a refresh would fail while the API is down. See `Receipt` for what this skips.
            skip_update_unreachable=True,
            opts=opts,
        )
        # The next refresh needs this provider, since a restore may have moved the API.
        checked.pause(after=Part.NODES)
        # Resources inside the cluster are deleted with it, so `destroy` needs no working API.
        self._inside = pulumi.ResourceOptions(providers=[self.provider], deleted_with=talos.roster)
        super().__init__(PLATFORM, part(opts, "platform"), opts.merge(self._inside))
        self.resolver, self.history = resolver, talos.history
        self.connection = Connection(talos.kubeconfig, stack.cluster.node_timeout)
        self.planned = Planned(checked.plan.platform, talos.history, self.connection)
        self.rendering, self.attempts = rendering, checked.attempts
        self.moved = moved_out(rendering, talos.history)
        self.urls = {name: stack.url_of(endpoint) for name, endpoint in stack.endpoints.items()}
        self.namespaces = {
            name: Namespace(name, level, self.after(), self.part(name))
            for name, level in stack.namespaces.items()
        }
        self.credentials: dict[str, pulumi.Input[str]] = {}
        self.outputs: dict[str, pulumi.Input[str]] = {}
        self.handed_over = stack.handed_over

        installed: dict[str, Installation] = {}
        for key, before in stack.install_order.items():
            needs, install = stack.needs[key], rendering.installs[key]
            first = [
                *(
                    installed[earlier] if earlier in needs.after else installed[earlier].for_pods
                    for earlier in before
                ),
                *(self.namespaces[name] for name in needs.namespaces),
            ]
            installed[key] = Installation(key, install, self, first)
            self.credentials |= resolver.inputs(install.credentials)
            for name, output in resolver.inputs(install.outputs).items():
                self.outputs[name] = pulumi.Output.unsecret(output)
        for document, after in rendering.routes:
            KubernetesObject(
                resolver.inputs(document), self.after(*map(installed.__getitem__, after))
            )
        checked.pause(after=Part.STORAGE)
        own = (
            install for key, install in rendering.installs.items() if key not in self.handed_over
        )
        every_step = (step for install in own for step in install.steps)
        if releases := [step.path for step in every_step if isinstance(step, steps.Release)]:
            last = self.after(*installed.values())
            HandEdits(releases, checked.restored, self.connection, last)
        self.register_outputs({"urls": self.urls})

    def on_top(self) -> pulumi.ResourceOptions:
        """The options for a resource of your own that goes into the finished cluster."""
        return self._inside.merge(pulumi.ResourceOptions(depends_on=[self]))


class Installation(Component):
    """One add-on's resources. Each waits for the add-on's namespaces and for earlier add-ons."""

    def __init__(
        self, key: str, install: steps.Install, platform: Platform, first: Sequence[pulumi.Resource]
    ) -> None:
        section, _, name = key.rpartition(".")
        self._once = key in platform.handed_over
        opts = platform.after(*first)
        opts.transformations = [left_alone] if self._once else None
        super().__init__(PARTS[section], platform.part(name), opts)
        self._key, self._platform, self._inputs = key, platform, platform.resolver.inputs
        self._secret_steps = [step for step in install.steps if isinstance(step, steps.Secrets)]
        releases = [step for step in install.steps if isinstance(step, steps.Release)]
        taken = [step for step in releases if is_taken(platform.history, key, step.path)]
        for release in (step for step in releases if step not in taken):
            warn_of_a_second_release(platform.history, key, release)
        made: dict[steps.Step | None, pulumi.Resource] = {}
        for step in install.steps:
            if not (self._once and step in taken):
                earlier = (
                    made[prerequisite] for prerequisite in step.after if prerequisite in made
                )
                made[step] = self._make(step, self.after(*earlier))
        self.for_pods = made.get(install.pods_wait_for, self)
        """The resource that other add-ons' pods wait for."""
        if self._once:
            kubeconfig = platform.connection.kubeconfig
            Handover(key, [step.path for step in releases], kubeconfig, self.after(*made.values()))
        self.register_outputs(record_of(platform.rendering, key))

    def _make(self, step: steps.Step, opts: pulumi.ResourceOptions) -> pulumi.Resource:
        connection = self._platform.connection
        match step:
            case steps.Object():
                return KubernetesObject(self._inputs(step.document), opts)
            case steps.Release():
                return self._release(step, opts)
            case steps.Secrets():
                return self._secrets(step, opts)
            case steps.Bundle():
                source, patches = step.copy or step.release.url, self._inputs(step.patches)
                return Bundle(
                    step.name, source, connection, opts, patches, self._once, self._attempt(step)
                )
            case steps.Manifests():
                resolver = self._platform.resolver
                return Manifests(
                    step, resolver, connection.kubeconfig, opts, self._once, self._attempt(step)
                )
            case steps.Crds():
                return ServedKinds(step.name, step.kinds, connection, opts)
        raise TypeError(f"addons.{self._key} installs {step!r}, which is no kind of step")

    def _attempt(self, step: Applied) -> Document:
        attempt = self._platform.attempts[name_of(step)]
        # The first revision is left out, so that a state from before release 0.3.0 is unchanged.
        revision = without_empty(revision=attempt["revision"] or None)
        moved = self._platform.moved.get(name_of(step))
        return revision | without_empty(attempted=attempt["objects"], moved=moved or None)

    def _release(self, step: steps.Release, opts: pulumi.ResourceOptions) -> HelmRelease:
        settings = ReleaseSettings(
            step.chart,
            step.namespace,
            values=self._inputs(step.values),
            overrides=self._inputs(step.overrides),
            timeout=step.timeout,
            name=step.name,
        )
        edit = int(self._platform.attempts[name_of(step)]["revision"])
        planned = self._platform.planned._replace(edit=edit)
        return HelmRelease(self.part(step.name), settings, opts, planned=planned)

    def _secrets(self, step: steps.Secrets, opts: pulumi.ResourceOptions) -> BootstrapSecrets:
        resolver = self._platform.resolver

        def source(value: Any) -> Any:
            if isinstance(value, steps.GeneratedSecret):
                return Generated(resolver.secrets.get(value.override), value.length, value.base64)
            return self._inputs(value)

        data = {
            path: {key: source(value) for key, value in entries.items()}
            for path, entries in step.data.items()
        }
        number = self._secret_steps.index(step)
        name = self.part(f"{self._key}-{number + 1}" if number else self._key)
        made = BootstrapSecrets(name, BootstrapSecretsSettings(data, step.type), opts)
        for path, values in made.values.items():
            resolver.generated.update({f"{path}/{key}": value for key, value in values.items()})
        return made
