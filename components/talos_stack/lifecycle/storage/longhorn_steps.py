"""The steps by which a restore brings Longhorn's volumes back."""

from abc import abstractmethod
from dataclasses import dataclass, field

from talos_stack.clients.kubernetes import longhorn, longhorn_backups, longhorn_replacement
from talos_stack.clients.kubernetes.api import KubernetesApi
from talos_stack.clients.kubernetes.longhorn_replacement import Replacement
from talos_stack.lifecycle import operations as op
from talos_stack.lifecycle.state import NodeState
from talos_stack.settings.problems import join_names


@dataclass(frozen=True, kw_only=True)
class Step(op.StorageOperation):
    nodes: tuple[NodeState, ...] = ()
    store: str = "longhorn"

    @property
    def goal(self) -> str:
        return f"the step to {self.action()}"

    @abstractmethod
    def carry_out(self, api: KubernetesApi) -> None: ...


@dataclass(frozen=True)
class ReadBackups(Step):
    def action(self) -> str:
        return "have Longhorn look for backups that are newer than the snapshot"

    def carry_out(self, api: KubernetesApi) -> None:
        longhorn_backups.request_sync(api)


@dataclass(frozen=True)
class DropCopies(Step):
    replicas: tuple[str, ...]

    def action(self) -> str:
        copies = join_names(list(self.replicas), 3)
        return f"have Longhorn forget the copies that no disk holds: {copies}"

    def carry_out(self, api: KubernetesApi) -> None:
        for name in self.replicas:
            longhorn.drop_lost_replica(api, name)


@dataclass(frozen=True)
class LowerCopies(Step):
    volumes: tuple[str, ...]
    copies: int

    def action(self) -> str:
        return f"have Longhorn keep {self.copies} copies of {join_names(list(self.volumes), 3)}"

    def carry_out(self, api: KubernetesApi) -> None:
        for name in self.volumes:
            longhorn.set_copies(api, name, self.copies)


@dataclass(frozen=True)
class ForgetNode(Step):
    name: str

    def action(self) -> str:
        return f"have Longhorn forget {self.name}, which has left since the snapshot"

    def carry_out(self, api: KubernetesApi) -> None:
        longhorn.forget(api, self.name)


@dataclass(frozen=True)
class TakeNewDisk(Step):
    path: str
    old_id: str

    def action(self) -> str:
        return f"have Longhorn take the new disk at {self.path} of {self.names}"

    def carry_out(self, api: KubernetesApi) -> None:
        longhorn.check_noticed_new_disk(api, self.nodes[0].name, self.old_id)
        longhorn.use_new_disk(api, self.nodes[0].name, self.path)


@dataclass(frozen=True)
class _OfAVolume(Step):
    replacement: Replacement = field(hash=False)


@dataclass(frozen=True)
class Withdraw(_OfAVolume):
    def action(self) -> str:
        return f"keep pods from {self.replacement.title} until it has a volume again"

    def carry_out(self, api: KubernetesApi) -> None:
        longhorn_replacement.withdraw(api, self.replacement)


@dataclass(frozen=True)
class MakeVolume(_OfAVolume):
    def action(self) -> str:
        if self.replacement.volume["spec"].get("fromBackup"):
            return f"restore {self.replacement.title} from its backup"
        return f"make an empty volume for {self.replacement.title}"

    def carry_out(self, api: KubernetesApi) -> None:
        longhorn_replacement.make(api, self.replacement)


@dataclass(frozen=True)
class HandOver(_OfAVolume):
    @property
    def goal(self) -> str:
        return f"the new volume of {self.replacement.title}"

    def action(self) -> str:
        return f"let pods have {self.replacement.title} once its volume is complete"

    def carry_out(self, api: KubernetesApi) -> None:
        longhorn_replacement.hand_over(api, self.replacement)
