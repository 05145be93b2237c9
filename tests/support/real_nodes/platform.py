"""The stacks whose add-ons run on real kubelets, and the programs that each needs."""

import pytest
import yaml

from support.real_nodes import programs
from support.real_nodes.lab import three_nodes
from support.real_nodes.world import GIT, NAME_SERVER, run

_PARTS = ("controller", "webhook", "cainjector", "acmesolver", "startupapicheck")
CERT_MANAGER = (*(f"cert-manager-{part}" for part in _PARTS), "upstream/cert-manager")
GATEWAY = (
    *("metallb-controller", "metallb-speaker", "upstream/metallb"),
    *("pilot-discovery", "pilot-agent", "envoy", "envoy_bootstrap.json"),
    *("upstream/base", "upstream/istiod", "upstream/gateway-api-experimental/manifest.yaml"),
)
WHOLE_PLATFORM = (
    *(*CERT_MANAGER, *GATEWAY, "tunneld"),
    *("source-controller", "kustomize-controller", "notification-controller", "upstream/flux2"),
    *("local-path-provisioner", "upstream/local-path-provisioner"),
)
# A plain Envoy lacks Istio's own filters.
_PLAIN_ENVOY = {
    "env": {"PILOT_ENABLE_ALPN_FILTER": "false", "PILOT_ENABLE_METADATA_EXCHANGE": "false"},
    "telemetry": {"enabled": False},
}
_NOT_RUN = ("helmController", "imageAutomationController", "imageReflectionController")


def why_missing(*files):
    return programs.why_missing("pulumi-resource-kubernetes", *files)


def needs(*files):
    reason = why_missing(*files)
    return pytest.mark.skipif(bool(reason), reason=reason or "")


def with_gateway(changes):
    return three_nodes({"addons": {"metallb": {}, "istio": {"values": _PLAIN_ENVOY}}} | changes)


def whole_platform():
    zone = {"records": [{"name": "www", "type": "A", "content": "192.0.2.80"}]}
    flux = {
        "repository": f"https://{GIT}/fleet.git",
        "values": {name: {"create": False} for name in _NOT_RUN},
    }
    return with_gateway(
        {
            "pools.control.disks.localPath": "/dev/sdb",
            "addons.certManager": {"values": {"dns01RecursiveNameservers": f"{NAME_SERVER}:53"}},
            "addons.flux": flux,
            "addons.localPath": {},
            "addons.powerdns": {"zones": {"example.org": zone}},
            "addons.tunneld": {"public": True},
        }
    )


class Repository:
    """The one that Flux syncs."""

    def __init__(self, world):
        self._folder = world.repository
        self._git("init", "--initial-branch=main")

    def bootstrap(self):
        """Commits what `flux bootstrap` would, with one controller more than the stack has."""
        flux, sync = programs.install() / "flux", ("flux-system", "--export", "--interval=1m")
        source = "source", "git", *sync, "--url=ssh://git@example.invalid/fleet", "--branch=main"
        texts = {
            "gotk-components": run(
                flux, "install", "--export", "--components-extra=source-watcher"
            ),
            "gotk-sync": run(flux, "create", *source)
            + run(flux, "create", "kustomization", *sync, "--source=flux-system", "--prune"),
        }
        for name, text in texts.items():
            self.commit(f"{name}.yaml", *yaml.safe_load_all(text))

    def commit(self, name, *documents):
        (self._folder / name).write_text(yaml.safe_dump_all(documents))
        self._git("add", name)
        self._git("commit", f"--message=Write {name}")

    def _git(self, *arguments):
        author = "-c", "user.name=lab", "-c", "user.email=lab@example.invalid"
        run("git", "-C", self._folder, *author, *arguments)
