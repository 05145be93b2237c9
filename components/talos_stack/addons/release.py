"""`talos-stack:releases`: any other Helm chart."""

import re
from collections.abc import Iterator
from typing import Annotated, Any, ClassVar, Final, Literal

from pydantic import AfterValidator, Field
from pydantic.alias_generators import to_snake

from talos_stack.addons.base import Addon, PinnedVersion
from talos_stack.addons.entries import installed_before, unknown_names
from talos_stack.addons.install import Install, Release
from talos_stack.addons.local_charts import ChartSource
from talos_stack.common.documents import dig, merge, nest
from talos_stack.references import secret_of
from talos_stack.settings.addresses import API, PRIVATE_INGRESS, SLOTS, ServiceRef
from talos_stack.settings.base import Secret, Settings
from talos_stack.settings.named_secrets import Values, secrets_in
from talos_stack.settings.needs import Endpoint, Needs, PodSecurity, Port
from talos_stack.settings.pins import Chart, LocalChart
from talos_stack.settings.pools import LabelKey, LabelValue
from talos_stack.settings.problems import NO_VALUE, Problem
from talos_stack.settings.stack import Entry, StackSettings, providers_of
from talos_stack.settings.values import Many, Name, ServedHost, Url, Whole, Word, matching

PREFIX = "releases."
_LONGEST_NAME = 53
# An open port is open on every node's own address too.
_NODE_PORTS = {
    *(2379, 2380, 2381, 2383),  # etcd
    *(4240, 4244, 4789, 7946, 8472),  # the pod network and MetalLB
    *(6443, 9100, 10250, 10257, 10259),  # Kubernetes and its metrics
    *(50000, 50001),  # Talos
}
_PROTOCOLS: Final = ("tcp", "udp")

ValuePath = Annotated[
    str,
    matching(
        r"([\w/-]|\\\.)+(\.([\w/-]|\\\.)+)*",
        "is not the path of a value",
        r"join keys with dots, and write a dot inside a key as `\.`. Lists cannot be entered.",
    ),
]
SecretName = Annotated[
    str,
    matching(
        r"(talos-stack:)?(?!(cluster|site|pools|dns|addons|releases|manifests)$)[A-Za-z][\w-]{0,39}",
        "is not the name of a secret",
        "name the key that you set with `pulumi config set --secret`, not its value.",
    ),
    AfterValidator(lambda name: name.removeprefix("talos-stack:")),
]


class Expose(Settings):
    host: ServedHost = Field(examples=["podinfo"])
    """The host name without the domain or, with a final dot, a whole name: `example.com.`"""
    service: Name = Field(examples=["podinfo"])
    """A Service of the release that speaks plain HTTP."""
    port: Whole = Field(default=80, ge=1, le=65535)
    """The Service's port."""
    protect: bool = False
    """Puts the host behind Authentik."""
    gateway: Literal["public", "private"] = "public"
    """The Gateway that serves it."""


class ReservedFor(Settings):
    """`true`, a Service's name, or a mapping. The address's purpose is the release's name."""

    service: Name | None = None
    """The LoadBalancer Service that gets the address. The default is the release's name."""
    labels: dict[LabelKey, LabelValue] = Field(default_factory=dict)
    """That Service's labels, for MetalLB. The default is `app.kubernetes.io/instance: NAME`."""
    ports: Many[Annotated[Whole, Field(ge=1, le=65535)]] = (80, 443)
    """That Service's ports, which the firewalls open for TCP and UDP."""

    @classmethod
    def expand(cls, data: Any) -> Any:
        return {} if data is True else {"service": data} if isinstance(data, str) else data


class ReleaseEntry(Entry):
    switches: ClassVar[tuple[str, ...]] = ("address", "expose")

    chart: ChartSource = Field(examples=["oci://ghcr.io/stefanprodan/charts/podinfo"])
    """The chart's `oci://` address, its name in `repository`, or its folder: `./charts/web`."""
    repository: Url | None = None
    """The chart repository, over HTTP. An `oci://` address goes whole into `chart`."""
    version: PinnedVersion | None = Field(default=None, examples=["6.9.2"])
    """The chart's exact version. Only a folder needs none."""
    namespace: Name | None = None
    """The release's namespace. The default is the release's name."""
    pod_security: PodSecurity | None = None
    """The namespace's level. The default is `baseline`, or what an add-on there needs."""
    values: Values = Field(default_factory=dict)
    """Helm values."""
    secret_values: dict[ValuePath, SecretName] = Field(default_factory=dict)
    """Each value's dotted path, with the secret of the stack's configuration that fills it."""
    depends_on: Many[Word] = ()
    """Releases, manifests and add-ons to install first, beside the network, Gateway and storage."""
    foundation: bool | None = None
    """Installs it right after the pod network, before the other add-ons, which may need it. The
    default is on for the chart `coredns`, where that waits for nothing else."""
    address: ReservedFor | None = None
    """Reserves an address for one of its Services."""
    expose: Many[Expose] = ()
    """Services to serve through the Gateway."""
    timeout: Whole = Field(default=600, ge=1)
    """Seconds to wait for its pods and hooks."""
    destroy_data: bool = False
    """Lets an edit delete its [data](your-own.md#no-edit-loses-data)."""

    def as_addon(self, name: str) -> "NamedRelease":
        return NamedRelease.model_construct(name=name, entry=self)


def keys_of(path: str) -> list[str]:
    return [key.replace("\\.", ".") for key in re.split(r"(?<!\\)\.", path)]


class NamedRelease(Addon):
    """An entry with its name, in the shape of an add-on."""

    name: str
    entry: ReleaseEntry

    @property
    def namespace(self) -> str:
        return self.entry.namespace or self.name

    @property
    def gives_up_data(self) -> bool:
        return self.entry.destroy_data

    @property
    def is_foundation(self) -> bool:
        entry = self.entry
        if entry.foundation is not None:
            return entry.foundation
        # A release that waits for an address or for another entry cannot come first.
        can_be_first = not entry.address and set(entry.depends_on) <= {*providers_of("podNetwork")}
        return can_be_first and str(entry.chart).rpartition("/")[2] == "coredns"

    def needs(self, stack: StackSettings) -> Needs:
        entry = self.entry
        is_protected = any(exposed.protect for exposed in entry.expose)
        return Needs(
            after=installed_before(stack, PREFIX + self.name, entry.depends_on, self.is_foundation),
            foundation=self.is_foundation,
            requires={"authentik": "it is to be protected"} if is_protected else {},
            namespaces={self.namespace: entry.pod_security},
            secrets=(
                *secrets_in(entry.values, PREFIX + self.name),
                *(
                    Secret(key, f"the value {path} of the release {self.name}")
                    for path, key in entry.secret_values.items()
                ),
            ),
            addresses={self.name: self._service_with_address(entry.address)}
            if entry.address
            else {},
            ports=tuple(
                Port(f"release-{self.name}-{protocol}", protocol, entry.address.ports, "anyone")
                for protocol in _PROTOCOLS
                if entry.address and entry.address.ports
            ),
            endpoints=tuple(
                Endpoint(
                    self._url_key(exposed) if index else self.name,
                    exposed.host,
                    ServiceRef(self.namespace, exposed.service),
                    exposed.port,
                    protected=exposed.protect,
                    key=f"{PREFIX}{self.name}.expose.host",
                    private=exposed.gateway == "private",
                    other_names=(self.name, self._url_key(exposed)),
                )
                for index, exposed in enumerate(entry.expose)
            ),
        )

    def install(self, stack: StackSettings) -> Install:
        entry = self.entry
        filled = (nest(keys_of(path), secret_of(key)) for path, key in entry.secret_values.items())
        chart = entry.chart
        published = Chart(str(chart), entry.version or "", entry.repository)
        return Install(
            Release(
                published if isinstance(chart, str) else chart,
                self.namespace,
                entry.values,
                merge(*filled),
                self.name,
                entry.timeout,
            )
        )

    def _url_key(self, exposed: Expose) -> str:
        return f"{self.name}-{exposed.host.strip('.').replace('.', '-')}"

    def _service_with_address(self, address: ReservedFor) -> ServiceRef:
        labels = address.labels or {"app.kubernetes.io/instance": self.name}
        return ServiceRef(self.namespace, address.service or self.name, tuple(labels.items()))

    def _secret_path_problems(self) -> Iterator[Problem]:
        paths = [keys_of(path) for path in self.entry.secret_values]
        for path, keys in zip(self.entry.secret_values, paths, strict=True):
            for above in (keys[:length] for length in range(1, len(keys))):
                if above in paths or not isinstance(dig(self.entry.values, above, {}), dict):
                    what = f"would replace `{'.'.join(above)}`, which is not a mapping"
                    fix = "use a value of the chart that lies in no list."
                    yield Problem(f"{PREFIX}{self.name}.secretValues.{path}", NO_VALUE, what, fix)

    def _conflicts(self, stack: StackSettings) -> Iterator[Problem]:
        key, entry = PREFIX + self.name, self.entry
        if entry.pod_security not in (None, level := stack.namespaces[self.namespace]):
            what = f"is stricter than {level}, which something else in {self.namespace} needs"
            fix = "give the release a namespace of its own."
            yield Problem(f"{key}.podSecurity", entry.pod_security, what, fix, warning=True)
        if not entry.address:
            return
        if own := sorted(_NODE_PORTS.intersection(entry.address.ports)):
            what = "would open the nodes' own ports to anyone"
            yield Problem(f"{key}.address.ports", own, what, "serve on other ports.")
        services = stack.address_plan.services
        first = next(
            use for use, service in services.items() if service[:2] == services[self.name][:2]
        )
        if first != self.name:
            what = f"already has the address `{first}`"
            yield Problem(f"{key}.address", services[self.name].name, what, "keep one of the two.")

    def problems(self, stack: StackSettings) -> Iterator[Problem]:
        key, entry = PREFIX + self.name, self.entry
        addons = [addon_key for addon_key in stack.platform if "." not in addon_key]
        taken = {*addons, *(to_snake(addon_key).replace("_", "-") for addon_key in addons)}
        if self.name in taken or (entry.address and self.name in (API, *SLOTS)):
            yield Problem(key, NO_VALUE, "has a name that the platform uses", "rename it.")
        if len(self.name) > _LONGEST_NAME:
            yield Problem(key, NO_VALUE, "has too long a name for Helm", "keep to 53 characters.")
        yield from unknown_names(stack, f"{key}.dependsOn", entry.depends_on)
        has_private = PRIVATE_INGRESS in stack.address_plan.services
        if not has_private and any(exposed.gateway == "private" for exposed in entry.expose):
            fix = "add `gateway: {private: true}` to addons."
            yield Problem(f"{key}.expose.gateway", "private", "is not a Gateway of this stack", fix)
        if entry.foundation and entry.address:
            what = "would wait for its address before anything can hand one out"
            yield Problem(f"{key}.foundation", True, what, "remove it, or remove `address`.")
        yield from self._secret_path_problems()
        yield from self._conflicts(stack)
        yield from self._chart_source_problems()

    def _chart_source_problems(self) -> Iterator[Problem]:
        key, entry = PREFIX + self.name, self.entry
        if isinstance(entry.chart, LocalChart):
            for name in ("repository", "version"):
                if (given := getattr(entry, name)) not in (None, entry.chart.version):
                    yield Problem(f"{key}.{name}", given, "is given beside a folder", "remove it.")
            return
        if not entry.version:
            yield Problem(
                f"{key}.version", NO_VALUE, "is missing", "add it, as in `version: 6.9.2`."
            )
        if entry.chart.startswith("oci://") and entry.repository:
            what = "is given beside an oci:// chart"
            yield Problem(f"{key}.repository", entry.repository, what, "remove it.")
        if not entry.chart.startswith("oci://") and not entry.repository:
            fix = "add the URL of the chart's repository."
            yield Problem(f"{key}.repository", NO_VALUE, "is missing", fix)
