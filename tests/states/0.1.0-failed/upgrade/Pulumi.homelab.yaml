config:
  talos-stack:addons: {}
  talos-stack:cluster:
    allowLocalState: true
    kubernetesVersion: v1.35.4
    nodeTimeout: 90
    podCidr: 10.244.0.0/16
    serviceCidr: 10.96.0.0/12
    talosVersion: v1.13.10
  talos-stack:dns:
    domain: lab.example.com
    provider: rfc2136
    server: 192.0.2.53
    tsigKeyName: homelab
  talos-stack:pools:
    control:
      disks:
        install: /dev/nvme0n1
      interface:
        name: enp1s0
      nodes:
      - address: 192.0.2.11
        name: cp1
      - address: 192.0.2.12
        name: cp2
      - address: 192.0.2.13
        name: cp3
      role: controlplane
    workers:
      disks:
        install: /dev/sda
      nodes:
      - address: 192.0.2.21
        bootAddress: 192.0.2.121
        interface:
          mac: 00:00:5e:00:53:21
        name: w1
      - address: 192.0.2.22
        name: w2
      role: worker
  talos-stack:site:
    addresses:
      ingress: 203.0.113.240
    apiAddress: 192.0.2.10
    bgp:
      localAsn: 65000
      peers:
      - address: 192.0.2.1
        asn: 65001
    gateway: 192.0.2.1
    loadBalancerRange: 203.0.113.240-203.0.113.249
    nameservers:
    - 192.0.2.2
    provider: own-machines
    subnet: 192.0.2.0/24
    timeServers:
    - time.example.com
