"""Prometheus's CRDs, ahead of the charts that are installed before Prometheus and use them."""

import re
from collections.abc import Iterator

from talos_stack.addons.base import Addon, PinnedVersion
from talos_stack.addons.install import Bundle, Install
from talos_stack.common.documents import leaves
from talos_stack.settings.needs import Needs
from talos_stack.settings.pins import Manifest
from talos_stack.settings.problems import Problem
from talos_stack.settings.stack import StackSettings
from talos_stack.settings.values import Text

PROMETHEUS = "kubePrometheusStack"
# The pinned kube-prometheus-stack holds these very files, and Helm leaves a CRD alone that exists.
RELEASE = Manifest("prometheus-operator/prometheus-operator", "v0.93.1", "example/")
_KINDS = ("servicemonitors", "podmonitors", "prometheusrules")
# The ways in which charts name the switch for an object of one of those kinds.
_SWITCH = re.compile(
    r"""(?ix)
    .*\.((service|pod)Monitors?|prometheusRules?|prometheus\.(monitor|rules))
        (\.?enabled?|\.create)?
    | .*\.createPrometheusRules
    | addons\.ceph\.values\.monitoring\.enabled
    """
)


class PrometheusCrds(Addon):
    """The CRDs of ServiceMonitors, PodMonitors and PrometheusRules, before every chart.

    They come with `kubePrometheusStack` when another chart's values ask for such an object.
    """

    pins = (("version", RELEASE),)

    version: PinnedVersion | None = None
    """The Prometheus operator's release, instead of the pinned one."""
    manifest: Text | None = None
    """A URL or a local file to install from, instead of the release on GitHub."""

    @classmethod
    def is_implied(cls, stack: StackSettings) -> bool:
        return PROMETHEUS in stack.addons and any(monitor_switches(stack))

    @classmethod
    def stack_problems(cls, stack: StackSettings) -> Iterator[Problem]:
        if "prometheusCrds" in stack.platform:
            return
        what = "needs Prometheus's CRDs, and no add-on installs them before this chart"
        fix = (
            f"add `{PROMETHEUS}: {{}}` to addons or, where Prometheus comes from elsewhere, "
            "`prometheusCrds: {}`."
        )
        for key, setting in monitor_switches(stack):
            entry = stack.releases.get(key.removeprefix("releases.")) if "." in key else None
            # A release may bring the CRDs itself, or wait for one that does.
            is_prometheus = "prometheus" in str(getattr(entry, "chart", ""))
            if not is_prometheus and not getattr(entry, "depends_on", ()):
                yield Problem(setting, True, what, fix, warning=installs_unknown_things(stack))

    def needs(self, stack: StackSettings) -> Needs:
        return Needs(foundation=True)

    def install(self, stack: StackSettings) -> Install:
        if self.manifest:
            return Install(Bundle("prometheus-crds", self._file(_KINDS[0]), self.manifest))
        return Install(*(Bundle(f"prometheus-{kind}", self._file(kind)) for kind in _KINDS))

    def _file(self, kind: str) -> Manifest:
        release = RELEASE.at(self.version)
        file = f"{release.file}prometheus-operator-crd/monitoring.coreos.com_{kind}.yaml"
        return Manifest(release.name, release.version, file)


def monitor_switches(stack: StackSettings) -> Iterator[tuple[str, str]]:
    """The add-on's key and the setting, for each value that asks for a Prometheus object."""
    for key, settings in stack.given_values.items():
        for setting, values in settings.items() if key != PROMETHEUS else ():
            for path, value in leaves(values):
                name = ".".join(map(str, (setting, *path)))
                if value is True and _SWITCH.fullmatch(name):
                    yield key, name


def installs_unknown_things(stack: StackSettings) -> bool:
    """Whether releases, manifests or Flux may install something that seems to be missing."""
    return bool(stack.releases or stack.manifests or "flux" in stack.addons)
