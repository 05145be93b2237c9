"""What add-ons and releases need of the stack, and what the user is told when it is not there."""

import pytest

from support.stacks import GONE, PODINFO, homelab, problems, settings, sharing_io

EXPOSED = {"host": "web", "service": "web"}
MISTAKES = [
    ({"addons.longhorn": {}}, "addons.longhorn: has no disk on any node. Fix: give three nodes"),
    ({"addons.authentik": {}}, "addons.authentik: needs storage, and the stack has none"),
    ({"addons.tunneld": {}}, "allowedCidrs: is missing, and registering a tunnel takes no login"),
    ({"addons.metallb": {}}, "addons.metallb: needs addons.istio, since Cilium's Gateway"),
    ({"addons.flannel": {}, "addons.istio": {}}, "addons.flannel: needs addons.metallb"),
    (
        dict.fromkeys(("addons.flannel", "addons.metallb", "addons.istio", "addons.cilium")),
        "addons.cilium: is named beside addons.flannel, and a cluster has one pod network",
    ),
    ({"addons.longhron": {}}, "is not a setting. Fix: did you mean `longhorn`?"),
    ({"addons.csiDriverNfs.server": "nas.example.com"}, "addons.csiDriverNfs.share: is missing"),
    ({"addons.flux.repository": "git@example.com:a/b"}, "`ssh-keyscan example.com` prints"),
    (
        {"addons.flux.repository": "https://me:hunter2@example.com/a"},
        "repository = https://[secret]@example.com/a: is not a Git repository's address",
    ),
    (
        {"releases.a": PODINFO | {"dependsOn": "b"}, "releases.b": PODINFO | {"dependsOn": "a"}},
        "is a cycle. Fix: remove one of these links.",
    ),
    (
        {"releases.a": PODINFO | {"dependsOn": "cert-manager"}},
        "is not a release, manifest or add-on of this stack. Fix: did you mean `certManager`?",
    ),
    (
        {"releases.a": PODINFO | {"expose": EXPOSED}, "releases.b": PODINFO | {"expose": EXPOSED}},
        "releases.b.expose.host = web: is a host name already used by releases.a",
    ),
    (
        {"releases.a": PODINFO | {"expose": EXPOSED | {"host": "cp1"}}},
        "is a host name already used by the node cp1",
    ),
    (
        {"releases.a": PODINFO | {"expose": EXPOSED | {"protect": True}}},
        "releases.a: needs addons.authentik, since it is to be protected",
    ),
    ({"releases.a": PODINFO | {"version": "latest"}}, "is not a pinned version"),
    ({"releases.a": PODINFO | {"chart": "podinfo"}}, "releases.a.repository: is missing"),
    ({"releases.cilium": PODINFO}, "releases.cilium: has a name that the platform uses"),
    (
        {"releases.a": PODINFO | {"address": True}},
        "site.addresses.a: is missing. Fix: set it to a free address, such as 203.0.113.249.",
    ),
    (
        {"releases.a": PODINFO | {"secretValues": {"auth.pw": "hunter 2"}}},
        "releases.a.secretValues.auth.pw: is not the name of a secret",
    ),
    ({"addons.reflector": False}, "addons.reflector = false: cannot be turned off"),
    ({"addons.certManager.enabled": True}, "Naming an add-on turns it on"),
    ({"addons.etcdBackup": {"bucket": "abc", "schedule": "0 25 * * *"}}, "is not a schedule"),
    ({"releases.cert-manager": PODINFO}, "has a name that the platform uses"),
    ({"releases.a": PODINFO | {"timeout": True}}, "timeout = true: must be a whole number"),
    (
        {"releases.a": PODINFO | {"address": {"ports": 6443}}, "site.addresses.a": "203.0.113.249"},
        "ports = [6443]: would open the nodes' own ports to anyone",
    ),
    (
        {"releases.a": PODINFO | {"values": {"env": [1]}, "secretValues": {"env.0.value": "x"}}},
        "would replace `env`, which is not a mapping",
    ),
    (
        {"addons.flux.repository": "me:hunter/2@example.com/a"},
        "repository = [secret]@example.com/a:",
    ),
    ({"cloudflareApiTokn": "hunter2"}, "talos-stack:cloudflareApiTokn: is not a setting"),
]
ZONE = "addons.powerdns.zones"
PLATFORM_MISTAKES = [
    (
        {"addons.authentik.protect": "longhron"},
        "not a URL of this stack. Fix: did you mean `longhorn`",
    ),
    ({"addons.authentik.protect": "flux"}, "= flux: would stop working behind a login page"),
    ({"cluster.defaultStorageClass": "ceph-blok"}, "did you mean `ceph-block`?"),
    ({"pools.control.disks.ceph": {"size": "> 1TB"}}, "could match several disks"),
    (
        {ZONE: {"a.example": {"records": [{"name": "x", "type": "a", "content": "1.2.3"}]}}},
        "records[0].content = 1.2.3: is not of type A. Fix: write it as in `192.0.2.1`.",
    ),
    (
        {
            ZONE: {
                "a.example": {"records": [{"name": "@", "type": "CNAME", "content": "b.example"}]}
            }
        },
        "has a CNAME beside other records",
    ),
]


@pytest.mark.parametrize(
    ("sections", "message"),
    [(homelab(changes), message) for changes, message in MISTAKES]
    + [(sharing_io(changes), message) for changes, message in PLATFORM_MISTAKES],
    ids=lambda value: value[:40] if isinstance(value, str) else "",
)
def test_an_unmet_need_is_one_settings_error(sections, message):
    (told,) = problems(sections)
    assert told.startswith("error: ")
    assert message in told


def test_naming_an_add_on_is_all_that_it_takes():
    stack = settings(sharing_io({"cluster.extensions": GONE}))
    assert stack.extensions == ["iscsi-tools", "util-linux-tools"]
    assert stack.address_plan.purposes == ["api", "dns", "wireguard", "ingress"]
    assert {"reflector", "cloudNativePg"} <= stack.platform.keys()
    assert "gvisor" not in stack.platform
    assert stack.records["*.try"] == stack.records["try"] == "ingress"


def test_a_dashboard_is_served_only_when_protected():
    stack = settings(sharing_io({"addons.authentik.protect": "ceph"}))
    assert stack.endpoints["ceph"].protected
    assert "longhorn" not in stack.endpoints


@pytest.mark.parametrize("hosts", ["a", "ab", "ba", "bac", "bca"])
@pytest.mark.parametrize("name", ["web", "web-a"])
def test_no_order_of_a_releases_hosts_makes_a_protected_one_public(hosts, name):
    release = PODINFO | {"expose": [EXPOSED | {"host": host} for host in hosts]}
    sections = sharing_io({"releases.web": release, "addons.authentik.protect": name})
    assert problems(sections) == []
    served = {key: found for key, found in settings(sections).endpoints.items() if "web" in key}
    assert list(served) == ["web", *(f"web-{host}" for host in hosts[1:])]
    protected = {endpoint.host for endpoint in served.values() if endpoint.protected}
    assert protected == (set(hosts) if name == "web" else {"a"})


@pytest.mark.parametrize("name", ["old", "web-old"])
def test_renaming_what_protect_names_is_refused(name):
    release = PODINFO | {"expose": EXPOSED}
    (problem,) = problems(sharing_io({"releases.web": release, "addons.authentik.protect": name}))
    assert f"addons.authentik.protect = {name}: is not a URL of this stack" in problem


def test_a_release_does_not_loosen_an_add_ons_namespace_unasked():
    releases = {"a": PODINFO, "b": PODINFO | {"namespace": "cert-manager"}}
    levels = settings(homelab({"releases": releases})).namespaces
    assert (levels["a"], levels["cert-manager"]) == ("baseline", "restricted")
