clusterName: links
talosVersion: v1.13.9
kubernetesVersion: 1.35.4
endpoint: https://api.example.com:6443
additionalApiServerCertSans: [api.example.com]
clusterPodNets: [10.244.0.0/16, "fd00:10:244::/56"]
clusterSvcNets: [10.96.0.0/12, "fd00:10:96::/112"]
controlPlane:
  nameservers: [192.0.2.53, "2001:db8::53"]
  disableSearchDomain: true
nodes:
  - hostname: bonded
    ipAddress: 192.0.2.11, 2001:db8:0:1::11
    controlPlane: true
    installDisk: /dev/sda
    networkInterfaces:
      - interface: bond0
        bond: {mode: 802.3ad, lacpRate: fast, miimon: 50, updelay: 200, downdelay: 200, interfaces: [eno1, eno2]}
        mtu: 9000
        addresses: [192.0.2.11/24, "2001:db8:0:1::11/64", 192.0.2.111]
        routes:
          - {network: 0.0.0.0/0, gateway: 192.0.2.1}
          - {network: "::/0", gateway: "2001:db8:0:1::1"}
          - {network: 10.9.0.0/16, gateway: 192.0.2.2, metric: 50}
        vip: {ip: 192.0.2.10}
        vlans:
          - {vlanId: 30, dhcp: true, dhcpOptions: {routeMetric: 4096}}
          - {vlanId: 40, addresses: [10.40.0.11/24], mtu: 1500}
      - deviceSelector: {busPath: "0000:03:00.0"}
        addresses: [169.254.255.11/32]
        routes: [{network: 169.254.255.12/32, metric: 2048}]
  - hostname: tagged
    ipAddress: 192.0.2.21
    installDisk: /dev/sda
    networkInterfaces:
      - deviceSelector: {driver: igc}
        vlans:
          - vlanId: 20
            addresses: [192.0.2.21/24]
            routes: [{network: 0.0.0.0/0, gateway: 192.0.2.1}]
  - hostname: bridged
    ipAddress: 192.0.2.22
    installDisk: /dev/sda
    networkInterfaces:
      - interface: br0
        bridge: {interfaces: [eth0], stp: {enabled: true}}
        dhcp: true
      - interface: wg0
        addresses: [10.8.0.2/24]
        wireguard:
          privateKey: AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAEA=
          peers:
            - publicKey: BBBBBBBBBBBBBBBBBBBBBBBBBBBBBBBBBBBBBBBBBEA=
              endpoint: 198.51.100.9:51820
              persistentKeepaliveInterval: 25s
              allowedIPs: [10.8.0.0/24]
  - hostname: elsewhere
    ipAddress: 203.0.113.23
    installDisk: /dev/sda
    nameservers: [203.0.113.1]
    networkInterfaces:
      - interface: eth0
        addresses: [203.0.113.23/25]
        routes: [{network: 0.0.0.0/0, gateway: 203.0.113.1}]
      - {interface: eth1, dhcp: true}
  - hostname: patched
    ipAddress: 192.0.2.24
    installDisk: /dev/sda
    patches:
      - |-
        machine:
          network:
            interfaces:
              - {interface: eth0, addresses: [192.0.2.24/24], routes: [{network: 0.0.0.0/0, gateway: 192.0.2.1}]}
