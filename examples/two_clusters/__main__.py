"""Two clusters in one program, with no stack file. Each gets the same chart on top."""

import pulumi

from talos_stack import Chart, Cluster, HelmRelease, ReleaseSettings, build_stack

PODINFO = Chart("oci://ghcr.io/stefanprodan/charts/podinfo", "6.9.2")

for name, network in {"east": "192.0.2", "west": "198.51.100"}.items():
    spec = build_stack(
        name,
        cluster={
            "talosVersion": "v1.13.9",
            "kubernetesVersion": "v1.35.4",
            "allowLocalState": pulumi.Config("fleet").get_bool("allowLocalState"),
        },
        site={
            "provider": "own-machines",
            "subnet": f"{network}.0/24",
            "gateway": f"{network}.1",
            "apiAddress": f"{network}.10",
        },
        pools={
            "control": {
                "role": "controlplane",
                "nodes": [{"name": "cp1", "address": f"{network}.11"}],
                "disks": {"install": "/dev/sda"},
            }
        },
        addons={"metricsServer": True},
    )
    cluster = Cluster(name, spec)
    for app in ("shop", "blog"):
        settings = ReleaseSettings(PODINFO, namespace="apps", name=app)
        HelmRelease(f"{name}-{app}", settings, cluster.platform.on_top())
    pulumi.export(name, cluster.outputs)
