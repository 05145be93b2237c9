# The cluster on which the workflow real-talos.yml runs `talos-stack verify`.
config:
  talos-stack:cluster:
    talosVersion: v1.13.9
    kubernetesVersion: v1.35.4
    allowLocalState: true
    deletionProtection: false
  talos-stack:site:
    provider: own-machines
    subnet: 10.5.0.0/24
    gateway: 10.5.0.1
    apiAddress: 10.5.0.50
    loadBalancerRange: 10.5.0.60-10.5.0.69
  talos-stack:pools:
    control:
      role: controlplane
      disks:
        install: /dev/vda
        ephemeralSize: 12GiB
        localPath: {partition: 2GiB}
      nodes:
        - {name: cp1, address: 10.5.0.2}
        - {name: cp2, address: 10.5.0.3}
        - {name: cp3, address: 10.5.0.4}
  talos-stack:dns: {domain: real.example.com, provider: manual}
  talos-stack:addons:
    localPath: {}
    metricsServer: {}
  talos-stack:releases:
    podinfo:
      chart: oci://ghcr.io/stefanprodan/charts/podinfo
      version: 6.9.2
      expose: {host: podinfo, service: podinfo, port: 9898}
