"""The model of a cluster with certificates, which its nodes renew by the lab's rules.

Each node holds the configuration that the product wrote for it. The model reads it as Talos does.
"""

from base64 import b64encode
from dataclasses import replace
from functools import cache

from support.model import Model
from talos_stack.clients.talos.authorities import Rotation
from talos_stack.common.documents import dump
from talos_stack.common.errors import StackError
from talos_stack.lifecycle import operations as op
from talos_stack.lifecycle.observation import Machine, Reach
from talos_stack.rehearsal.talos.configuration import Configuration
from talos_stack.rehearsal.talos.pki import Pki


def authorities(age):
    def encoded(*words):
        return b64encode(" ".join((age, *words)).encode()).decode()

    return {use: {"cert": encoded(use), "key": encoded(use, "key")} for use in ("os", "k8s")}


ROTATION = Rotation(authorities("old"), authorities("new"))


def first_configuration(role):
    talos, kubernetes = (
        {"crt": authority["cert"], "key": authority["key"] if role == "controlplane" else ""}
        for authority in ROTATION.old.values()
    )
    return dump({"machine": {"type": role, "ca": talos}, "cluster": {"ca": kubernetes}})


@cache
def read(text):
    return Configuration(text)


at, stage_of = cache(lambda *given: ROTATION.at(*given)), cache(lambda t: ROTATION.stage_of(t))


class RotatingModel(Model):
    def __init__(self, state):
        self.texts, self.pki = {}, {}
        super().__init__(state, {})
        self.pods_trust = b"old k8s"
        self.renew()

    def install(self, node, state):
        super().install(node, state)
        self.texts[node.name], self.pki[node.name] = first_configuration(node.role), Pki()

    def stop(self, host):
        super().stop(host)
        self.pki[host.name].apid = None

    def let_time_pass(self):
        super().let_time_pass()
        self.renew()

    def renew(self):
        running = {name: read(self.texts[name]) for name in sorted(self.up)}
        planes = [config for config in running.values() if config.is_control_plane]
        for name, own in running.items():
            self.pki[name].renew_apid(own, [plane.talos_trust for plane in planes])
            self.pki[name].renew_kubelet(
                own.kubernetes_trust, [plane.kubernetes_trust for plane in planes]
            )
            assert self.pki[name].apid, f"{name} gets no certificate from trustd"
            is_heard = not self.pki[name].is_kubelet_shut_out
            # Talos renews a control plane's kubelet only as that very node drops the old CA.
            is_dropping = any(b"old k8s" not in plane.kubernetes_trust.accepted for plane in planes)
            assert is_heard or (own.is_control_plane and is_dropping), f"{name} is shut out"

    def everything(self, record, wanted):
        seen = super().everything(record, wanted)
        made = {node.address: Machine(Reach.SILENT) for node in seen.autoscaled(wanted)}
        machines = made | seen.machines
        for address, host in self.hosts.items():
            if host.is_up and address in machines:
                stage = stage_of(self.texts[host.name])
                machines[address] = replace(machines[address], reach=Reach.RUNNING, stage=stage)
        return replace(seen, machines=machines)

    def _kubelet(self, name):
        address = next((at for at, host in self.hosts.items() if host.name == name), "")
        kubelet = replace(super()._kubelet(name), public_address=address)
        is_shut_out = self.pki[name].is_kubelet_shut_out
        return replace(kubelet, fault="is not ready") if is_shut_out else kubelet

    def _steps(self, operation, wanted):
        match operation:
            case op.Rotate():
                yield
                for host in self._answering(operation.nodes):
                    self._take(host.name, operation.stage)
                    yield
                    if operation.listens and self.pki[host.name].is_kubelet_shut_out:
                        raise StackError("timed out: its kubelet has not been heard from")
            case op.RestartPods():
                yield
                planes = (read(self.texts[name]) for name in self.members)
                (self.pods_trust,) = {plane.kubernetes_trust.issuer.certificate for plane in planes}
                yield
            case op.Install():
                for node, stage in zip(operation.nodes, operation.stages, strict=True):
                    self.install(node, wanted)
                    self._take(node.name, stage)
                    yield
            case op.Recycle():
                del self.hosts[operation.nodes[0].address]
                self.registered.discard(operation.nodes[0].name)
            case _:
                yield from super()._steps(operation, wanted)

    def _take(self, name, stage):
        self.texts[name] = at(stage, self.texts[name])
        self.renew()

    def assert_is_rotated(self):
        assert self.pods_trust == b"new k8s"
        for name in self.up:
            own, pki = read(self.texts[name]), self.pki[name]
            assert own.talos_trust.accepted == pki.apid.accepted == (b"new os",), name
            assert own.kubernetes_trust.accepted == (pki.kubelet_issuer,) == (b"new k8s",), name
