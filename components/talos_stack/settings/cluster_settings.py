"""`talos-stack:cluster`: what every node has in common."""

import re
from collections.abc import Iterator
from ipaddress import ip_address
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, PlainValidator

from talos_stack.common.documents import Document
from talos_stack.settings.base import Settings
from talos_stack.settings.capabilities import (
    KUBERNETES_SUPPORT,
    NEWEST_KUBERNETES,
    NEWEST_TALOS,
    Capabilities,
)
from talos_stack.settings.firewall import Firewall
from talos_stack.settings.images import Extension
from talos_stack.settings.networks import AnyNetwork, Networks
from talos_stack.settings.patches import Patches
from talos_stack.settings.problems import Invalid, Problem
from talos_stack.settings.values import (
    LOWER_CASE,
    Domain,
    FullVersion,
    Many,
    Name,
    Text,
    Url,
    Version,
    Whole,
    Word,
    from_text,
    matching,
)

DEFAULT_CNI = "cilium"
CONTRACTS = {"v1.12": (1, 12), "v1.13": (1, 13), "v1.14": (1, 14)}
_LAST_CONTRACT_OF_FIELDS = "v1.13"


def _contract(value: object) -> str:
    contract = "v" + str(value).strip().lower().removeprefix("v")
    if contract not in CONTRACTS:
        raise Invalid("is not a known contract", f"use one of: {', '.join(CONTRACTS)}.")
    return contract


def _subject_name(text: str) -> str:
    if re.fullmatch(r"[\d.]+|.*:.*", text):
        try:
            return str(ip_address(text))
        except ValueError:
            raise Invalid("is not an address", "write it with no scheme, port or prefix.") from None
    if not re.fullmatch(r"(\*\.)?[\w-]+(\.[\w-]+)*", text, re.ASCII):
        raise Invalid("is not a host name", "write it as in api.example.com.")
    return text


def _encryption(value: object) -> object:
    return {True: "nodeId", False: "off"}[value] if isinstance(value, bool) else value


ClusterName = Annotated[
    str,
    matching(
        r"[A-Za-z0-9]([\w.@-]{0,61}[A-Za-z0-9])?",
        "is not a valid name",
        "use up to 63 letters and digits, with `-`, `_`, `.` or `@` between them.",
    ),
]


class ClusterSettings(Settings):
    name: ClusterName | None = None
    """The cluster's name, which cannot be changed later. The default is the stack's name."""
    talos_version: FullVersion = Field(examples=["v1.13.9"])
    """The Talos release that every node runs."""
    kubernetes_version: FullVersion = Field(examples=["v1.35.4"])
    """The Kubernetes release."""
    talos_contract: Annotated[
        str, PlainValidator(_contract, json_schema_input_type=str | float)
    ] = "v1.12"
    """The Talos series whose configuration defaults are used. Upgrades leave it alone."""
    extensions: Many[Extension] = ()
    """Official Talos system extensions, for every node's image."""
    kernel_args: Many[Word] = ()
    """Extra kernel arguments. They are built into the image."""
    admin_cidrs: Many[AnyNetwork] = ()
    """Who may reach the Talos and Kubernetes APIs. A public site requires it. On other sites the
    default is anyone."""
    firewall: Firewall = Field(default_factory=Firewall)
    """Talos's firewall, which lets in only what the stack needs. `false` turns it off."""
    cni: Annotated[Literal["cilium", "flannel", "custom", "none"], LOWER_CASE] | None = None
    """The pod network, which cannot be changed later. The stack installs `cilium`, the default.
    Talos installs `flannel`, or the `custom` URLs of a patch. With `none`, someone else installs
    one. If that is Cilium's chart, `none` may become `cilium`."""
    pod_cidr: Networks | None = None
    """The pods' range, of which each node gets a /24. It cannot be changed later. Adding an IPv6
    range makes the cluster dual stack. The default depends on the site."""
    service_cidr: Networks | None = None
    """The services' range, in the same address families as the pods'. It cannot be changed later.
    The default depends on the site."""
    dns_domain: Domain = "cluster.local"
    """The domain of the services' names inside the cluster. It cannot be changed later."""
    cert_sans: Many[Annotated[str, from_text(_subject_name)]] = ()
    """More names and addresses for the certificates of the Kubernetes and Talos APIs."""
    disk_encryption: Annotated[Literal["off", "nodeId", "tpm"], BeforeValidator(_encryption)] = (
        "off"
    )
    """Encrypts Talos's and Longhorn's partitions, keyed by the node's ID (`true`) or its TPM."""
    registry_mirrors: dict[Word, Many[Url]] = Field(default_factory=dict)
    """Each registry's host with the URLs of its mirrors."""
    patches: Patches = ()
    """Talos patches for every node: mappings, text, or `"@FILE"`. See [Patches](patches.md)."""
    control_planes_run_workloads: bool | None = None
    """The default is `true` unless there is a worker that is neither tainted nor autoscaled."""
    default_storage_class: Name | None = None
    """The default is the first that exists of `longhorn`, `ceph-block`, `nfs` and the site's own
    class."""
    ca_generation: Whole = Field(default=1, ge=1)
    """Raise it to [rotate](access.md#rotate-the-certificate-authorities) the Talos and Kubernetes
    certificate authorities, which revokes every `talosconfig` and `kubeconfig`."""
    node_timeout: Whole = Field(default=1200, ge=1)
    """Seconds that one wait for a node or for the cluster may take."""
    allow_downgrade: bool = False
    """Lets nodes go back by one minor version of Talos, which Talos does not test. Once every
    control plane has run Talos 1.14, they cannot go back, since etcd would not start."""
    allow_untested: bool = False
    """Takes a Talos or Kubernetes that is newer than any that this release knows, and treats it
    like the newest that it knows."""
    deletion_protection: bool = True
    """Refuses `pulumi destroy`. To lift it, set it to `false` and run `pulumi up`."""
    import_secrets: Text | None = None
    """To [take a running cluster over](moving-in.md): its `secrets.yaml`, a control plane's
    configuration, or an administrator's `talosconfig`. Remove it afterwards."""
    allow_local_state: bool = False
    """Accepts Pulumi state in a local folder."""

    @property
    def encryption(self) -> Document | None:
        """The `encryption` of a Talos volume."""
        key = {"nodeId": "nodeID", "tpm": "tpm"}.get(self.disk_encryption)
        return {"provider": "luks2", "keys": [{"slot": 0, key: {}}]} if key else None

    @property
    def contract_of_fields(self) -> str:
        """The contract by which the older form is generated, and the cluster's keys."""
        return min(self.talos_contract, _LAST_CONTRACT_OF_FIELDS, key=CONTRACTS.__getitem__)

    @property
    def has_documents(self) -> bool:
        """Whether the contract has Talos 1.14's documents in place of most older fields."""
        return self.talos_contract != self.contract_of_fields

    def problems(self) -> Iterator[Problem]:
        yield from self.talos_problems("cluster.talosVersion", self.talos_version)

    def talos_problems(self, key: str, talos: Version) -> Iterator[Problem]:
        """Checks the Talos version at `key` against the contract and Kubernetes."""
        if talos.series > NEWEST_TALOS:
            yield self._untested(key, talos, f"Talos {_series(NEWEST_TALOS)}")
        elif talos.series not in KUBERNETES_SUPPORT:
            supported = ", ".join(map(_series, KUBERNETES_SUPPORT))
            fix = f"use a release of Talos {supported}."
            yield Problem(key, talos, "is not a supported series", fix)
            return
        if CONTRACTS[self.talos_contract] > talos.series:
            what = f"is newer than Talos {talos}"
            fix = f"use v{_series(talos.series)}, or upgrade Talos first."
            yield Problem("cluster.talosContract", self.talos_contract, what, fix)
        kubernetes = self.kubernetes_version
        oldest, newest = KUBERNETES_SUPPORT[min(talos.series, NEWEST_TALOS)]
        if not Capabilities(talos.series).runs(kubernetes.series):
            yield Problem(
                "cluster.kubernetesVersion",
                kubernetes,
                f"does not run on Talos {talos}",
                f"use Kubernetes {_series(oldest)} to {_series(newest)}, or change {key}.",
            )
        elif kubernetes.series > NEWEST_KUBERNETES:
            known = f"Kubernetes {_series(NEWEST_KUBERNETES)}"
            yield self._untested("cluster.kubernetesVersion", kubernetes, known)

    def _untested(self, key: str, version: Version, known: str) -> Problem:
        if self.allow_untested:
            what = f"is untested, and is treated like {known}"
            return Problem(key, version, what, "upgrade talos-stack when you can.", warning=True)
        what = f"is not a supported series, since this release knows none after {known}"
        fix = "upgrade talos-stack, or set cluster.allowUntested to take it at your own risk."
        return Problem(key, version, what, fix)


def _series(series: tuple[int, int]) -> str:
    return "{}.{}".format(*series)
