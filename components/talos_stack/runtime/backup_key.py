"""The key of etcd's backups."""

import pulumi

from talos_stack.runtime.component import part
from talos_stack.runtime.dynamic import Props, Provider, Resource


class BackupKeyProvider(Provider):
    computed = ("identity", "recipient")
    secret = ("identity",)

    def converge(self, olds: Props | None, news: Props) -> Props:
        if olds:
            return {key: olds[key] for key in self.computed}
        from pyrage import x25519

        identity = x25519.Identity.generate()
        return {"identity": str(identity), "recipient": str(identity.to_public())}


class BackupKey(Resource, name="BackupKey", provider=BackupKeyProvider):
    """An age key. It may live in the state: a snapshot is of no use without the CAs there."""

    identity: pulumi.Output[str]
    recipient: pulumi.Output[str]

    def __init__(self, opts: pulumi.ResourceOptions) -> None:
        props = {"name": "age", **dict.fromkeys(BackupKeyProvider.computed)}
        super().__init__(part(opts, "backup-key"), props, opts)
