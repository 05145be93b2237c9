"""One `pulumi up` brings the platform up on real kubelets, and `verify` passes on it."""

import socket
import subprocess

import pytest
import yaml

from support.real_nodes import programs
from support.real_nodes.lab import NO_ADDRESSES, RealNodesLab, three_nodes
from support.real_nodes.platform import (
    CERT_MANAGER,
    GATEWAY,
    WHOLE_PLATFORM,
    Repository,
    needs,
    whole_platform,
    with_gateway,
)
from support.waits import until
from talos_stack.common.documents import dig
from talos_stack.common.manifests import Ref, manifest
from talos_stack.rehearsal import audits

pytestmark = pytest.mark.real_nodes
INGRESS = "203.0.113.240"
SCRIPT = Ref("v1", "ConfigMap", "script", "default")
TEXTS = {"clean": 'rm -rf "${DIR}/old"', "password": "pa$$w0rd"}


@needs(*WHOLE_PLATFORM, "tunnel")
class TestTheWholePlatform:
    """The tests share one cluster, and run in this order."""

    @pytest.fixture(scope="class")
    @classmethod
    def lab(cls, tmp_path_factory):
        with RealNodesLab(tmp_path_factory.mktemp("whole"), whole_platform(), True) as lab:
            lab.repository = Repository(lab.world)
            lab.repository.bootstrap()
            lab.repository.commit("script.yaml", manifest(SCRIPT, data=TEXTS))
            lab.up()
            yield lab

    def test_verify_passes_after_one_up(self, lab):
        # The first certificate takes a minute or two, and `up` does not wait for it.
        results = lab.verify("--timeout=300")
        assert {outcome for outcome, _ in results.values()} == {"passed"}
        urls = [f"https://{host}.lab.example.com" for host in ("flux-hook", "pdns", "try")]
        parts = [
            "addresses",
            "volume of local-path",
            "BGP sessions",
            "certificates",
            "sync",
            "zones",
        ]
        assert {*urls, *parts} <= results.keys()
        assert "with a trusted certificate" in results[urls[0]][1]
        lab.succeeds("preview", "--expect-no-changes")

    def test_a_repository_of_flux_bootstrap_syncs_with_its_text_unchanged(self, lab):
        assert lab.cluster.api.get(SCRIPT)["data"] == TEXTS
        controller = Ref("apps/v1", "Deployment", "source-controller", "flux-system")
        labels = lab.cluster.api.get(controller)["metadata"]["labels"]
        assert "kustomize.toolkit.fluxcd.io/name" not in labels

    def test_only_the_listeners_answer_at_the_ingress_address(self, lab):
        service = lab.cluster.api.get(Ref("v1", "Service", "public-istio", "gateway"))
        assert [port["port"] for port in service["spec"]["ports"]] == [80, 443]
        socket.create_connection((INGRESS, 443), 3).close()
        with socket.socket() as status_port:
            status_port.settimeout(3)
            assert status_port.connect_ex((INGRESS, 15021)) != 0

    def test_a_tunnel_carries_a_request(self, lab):
        (site := lab.workspace.folder("site") / "hello").write_text("through the tunnel")
        variables = {"SSL_CERT_FILE": lab.environment["SSL_CERT_FILE"], "HOME": str(site.parent)}
        tunnel = programs.ADDONS / "tunnel", "--api-url=https://try.lab.example.com"
        key = f"--wireguard-key-file={site.parent / 'key'}"
        with (
            subprocess.Popen(
                ["busybox", "httpd", "-f", "-p", "127.0.0.1:8000"], cwd=site.parent
            ) as server,
            subprocess.Popen(
                [*tunnel, key, "127.0.0.1:8000"], env=variables, stdout=subprocess.PIPE, text=True
            ) as client,
        ):
            try:
                url = next(
                    word for line in client.stdout for word in line.split() if "https:" in word
                )
                assert until(lambda: lab.https("GET", f"{url}/hello").text == site.read_text())
            finally:
                server.kill()
                client.kill()

    def test_verify_names_a_bgp_session_that_the_router_has_ended(self, lab):
        lab.world.birdc("disable", "cp2")
        failures = lab.failures("--timeout=25")
        lab.world.birdc("enable", "cp2")
        assert list(failures) == ["BGP sessions"]
        assert failures["BGP sessions"].startswith("The BGP session of cp2 with 192.0.2.1 is down")
        until(lambda: "Established" in lab.world.birdc("show", "protocols", "cp2"))

    def test_verify_names_a_commit_that_flux_cannot_apply(self, lab):
        def push(document):
            lab.repository.commit("script.yaml", document)
            assert lab.https("POST", lab.outputs()["credentials"]["fluxWebhookUrl"]).is_success

        root = Ref("kustomize.toolkit.fluxcd.io/v1", "Kustomization", "flux-system", "flux-system")
        push(manifest(SCRIPT._replace(namespace="nowhere")))
        until(lambda: "nowhere" in str(lab.cluster.api.get(root)["status"]["conditions"]))
        failures = lab.failures("--timeout=25")
        push(manifest(SCRIPT, data={"mended": "yes"}))
        assert list(failures) == ["sync"]
        assert 'namespaces "nowhere" not found' in failures["sync"]
        until(lambda: dig(lab.cluster.api.get(SCRIPT), "data.mended"))

    def test_verify_names_the_service_behind_a_url_that_has_no_pod(self, lab):
        lab.kubectl("-n", "tunneld", "scale", "deployment/tunneld", "--replicas=0")
        lab.kubectl("-n", "tunneld", "wait", "pods", "--all", "--for=delete", "--timeout=1m")
        failures = lab.failures("--timeout=25")
        assert list(failures) == ["https://try.lab.example.com"]
        assert "503. The Service tunneld/tunneld may have no ready pod" in str(failures)

    def test_destroy_leaves_nothing(self, lab):
        assert "k8s.lab.example.com" in lab.world.names_in("lab.example.com")
        lab.every_secret()
        lab.succeeds("destroy")
        assert lab.problems(audits.AFTERWARDS) == []
        assert lab.world.names_in("lab.example.com") == []


@needs(*CERT_MANAGER)
def test_cert_manager_issues_the_wildcard_in_a_stack_with_no_gateway(tmp_path):
    addon = whole_platform()["addons"]["certManager"]
    sections = three_nodes(NO_ADDRESSES | {"addons.certManager": addon})
    with RealNodesLab(tmp_path, sections, True) as lab:
        lab.up()
        assert lab.failures("--timeout=300") == {}


@needs(*CERT_MANAGER, *GATEWAY)
def test_with_manual_dns_any_namespace_gets_a_certificate_and_port_80_only_redirects(tmp_path):
    host = "shop.lab.example.com"
    issuer = {"kind": "ClusterIssuer", "name": "letsencrypt"}
    certificate = manifest(
        Ref("cert-manager.io/v1", "Certificate", "shop", "default"),
        spec={"secretName": "shop", "dnsNames": [host], "issuerRef": issuer},
    )
    # It names no listener, and so attaches to every one that admits it.
    spec = {"parentRefs": [{"name": "public", "namespace": "gateway"}], "hostnames": [host]}
    spec["rules"] = [{"backendRefs": [{"name": "kubernetes", "port": 443}]}]
    route = manifest(Ref("gateway.networking.k8s.io/v1", "HTTPRoute", "shop", "default"), spec=spec)
    (tmp_path / "shop.yaml").write_text(yaml.safe_dump_all([certificate, route]))
    manual = {"dns": {"domain": "lab.example.com", "provider": "manual"}, "addons.certManager": {}}
    sections = with_gateway(manual | {"manifests": {"shop": "shop.yaml"}})
    with RealNodesLab(tmp_path, sections, True) as lab:
        lab.world.add_record("lab.example.com", "*.lab.example.com", INGRESS)
        lab.up()
        assert lab.failures("--timeout=300") == {}
        assert dig(lab.cluster.api.get(Ref.of(certificate)), "status.notAfter")
        assert lab.https("GET", f"http://{host}").status_code == 301
