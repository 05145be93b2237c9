clusterName: oddities
talosVersion: v1.13.9
kubernetesVersion: v1.35.4
endpoint: https://192.0.2.10:6443
allowSchedulingOnMasters: true
cniConfig: {name: flannel, flannel: {extraArgs: [--iface=eth0]}}
additionalMachineCertSans: []
imageFactory: {registryURL: factory.example.com}
patches:
  - |-
    machine:
      install: {extraKernelArgs: [net.ifnames=0], grubUseUKICmdline: false}
      kubelet:
        extraArgs: {rotate-server-certificates: "true"}
        nodeIP: {validSubnets: [192.0.2.0/24]}
      time: {disabled: false, servers: [time.example.com]}
      features: {kubePrism: {enabled: true, port: 7445}}
      nodeLabels: {topology.kubernetes.io/zone: a}
      udev: {rules: ['SUBSYSTEM=="drm", KERNEL=="renderD*", GROUP="44"']}
      registries: {mirrors: {docker.io: {endpoints: ["https://mirror.example.com"]}}}
  - |-
    apiVersion: v1alpha1
    kind: EthernetConfig
    name: eth0
    rings: {rx: 4096}
controlPlane:
  nodeLabels: {num: 1, yes: true, empty: }
  networkInterfaces:
    - {interface: eth0, dhcp: true, vip: {ip: 192.0.2.10}, mtu: 9000}
  nameservers: [192.0.2.1]
  patches:
    - |-
      cluster:
        apiServer: {admissionControl: [], disablePodSecurityPolicy: true}
        extraManifests: [https://example.com/a.yaml]
worker:
  nodeTaints: {a: "b:NoExecute", c: ":NoSchedule"}
nodes:
  - {hostname: a, ipAddress: 192.0.2.11, controlPlane: true, installDisk: /dev/disk/by-id/nvme-ACME_1TB_S5:0}
  - {hostname: b, ipAddress: 192.0.2.12, controlPlane: true, installDiskSelector: {size: 4GB, modalias: "scsi:t-0x00"}}
  - hostname: c
    ipAddress: 192.0.2.13
    controlPlane: true
    installDisk: /dev/sda
    networkInterfaces:
      - interface: bond0
        dhcp: true
        vip: {ip: 192.0.2.10}
        bond: {mode: active-backup, deviceSelectors: [{permanentAddr: "00:00:5e:00:53:aa"}, {hardwareAddr: "00:00:5e:00:53:ab"}]}
        vlans: [{vlanId: 5, dhcp: true, vip: {ip: 10.5.0.1}}]
  - hostname: d
    ipAddress: 192.0.2.140
    installDisk: /dev/sda
    networkInterfaces:
      - deviceSelector: {hardwareAddr: "00:00:5e:00:53:*", driver: igc}
        addresses: [192.0.2.14/24]
        routes: [{network: 0.0.0.0/0, gateway: 192.0.2.1, metric: 1024}]
  - hostname: e
    ipAddress: 192.0.2.15
    installDisk: /dev/sda
    networkInterfaces:
      - interface: eth0
        dhcp: true
        addresses: [192.0.2.15/24]
        routes: [{network: 0.0.0.0/0, gateway: 192.0.2.1, metric: 1024}]
      - {interface: lo, addresses: [169.254.116.108/32]}
      - {interface: dummy0, dummy: true, addresses: [10.0.0.1/32]}
  - hostname: f
    ipAddress: 192.0.2.16
    installDisk: /dev/sda
    networkInterfaces:
      - {interface: eth0, addresses: [192.0.2.16/32], routes: [{network: 0.0.0.0/0, gateway: 198.51.100.1}, {network: 198.51.100.1/32}]}
  - hostname: g
    ipAddress: 192.0.2.17
    installDisk: /dev/sda
    patches:
      - |-
        apiVersion: v1alpha1
        kind: LinkConfig
        name: eth0
        addresses: [{address: 192.0.2.17/24}]
