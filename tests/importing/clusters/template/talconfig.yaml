---
clusterName: kubernetes
talosVersion: "${talosVersion}"
kubernetesVersion: "${kubernetesVersion}"
endpoint: https://192.0.2.10:6443
additionalApiServerCertSans: &sans ["127.0.0.1", "192.0.2.10"]
additionalMachineCertSans: *sans
clusterPodNets: ["10.42.0.0/16"]
clusterSvcNets: ["10.43.0.0/16"]
cniConfig:
  name: none
nodes:
  - hostname: "k8s-0"
    ipAddress: "192.0.2.20"
    installDiskSelector: {serial: "0001"}
    machineSpec:
      secureboot: false
    talosImageURL: factory.talos.dev/installer/376567988ad370138ad8b2698212367b8edcb69b5fd68c80be1f2ec7d603b4ba
    controlPlane: true
    networkInterfaces:
      - deviceSelector:
          hardwareAddr: "00:00:5e:00:53:20"
        dhcp: false
        addresses: ["192.0.2.20/24"]
        routes: [{network: 0.0.0.0/0, gateway: "192.0.2.1"}]
        mtu: 1500
        vip: {ip: "192.0.2.10"}
  - hostname: "k8s-1"
    ipAddress: "192.0.2.21"
    installDiskSelector: {serial: "0011"}
    machineSpec:
      secureboot: false
    talosImageURL: factory.talos.dev/installer/376567988ad370138ad8b2698212367b8edcb69b5fd68c80be1f2ec7d603b4ba
    controlPlane: true
    networkInterfaces:
      - deviceSelector:
          hardwareAddr: "00:00:5e:00:53:21"
        dhcp: false
        addresses: ["192.0.2.21/24"]
        routes: [{network: 0.0.0.0/0, gateway: "192.0.2.1"}]
        mtu: 1500
        vip: {ip: "192.0.2.10"}
  - hostname: "k8s-2"
    ipAddress: "192.0.2.22"
    installDiskSelector: {serial: "0021"}
    machineSpec:
      secureboot: false
    talosImageURL: factory.talos.dev/installer/376567988ad370138ad8b2698212367b8edcb69b5fd68c80be1f2ec7d603b4ba
    controlPlane: true
    networkInterfaces:
      - deviceSelector:
          hardwareAddr: "00:00:5e:00:53:22"
        dhcp: false
        addresses: ["192.0.2.22/24"]
        routes: [{network: 0.0.0.0/0, gateway: "192.0.2.1"}]
        mtu: 1500
        vip: {ip: "192.0.2.10"}
  - hostname: "k8s-3"
    ipAddress: "192.0.2.23"
    installDisk: /dev/sda
    machineSpec:
      secureboot: false
    talosImageURL: factory.talos.dev/installer/376567988ad370138ad8b2698212367b8edcb69b5fd68c80be1f2ec7d603b4ba
    controlPlane: false
    networkInterfaces:
      - deviceSelector:
          hardwareAddr: "00:00:5e:00:53:23"
        dhcp: false
        addresses: ["192.0.2.23/24"]
        routes: [{network: 0.0.0.0/0, gateway: "192.0.2.1"}]
        mtu: 1500
patches:
  - "@./patches/global/kubelet.yaml"
  - "@./patches/global/network.yaml"
controlPlane:
  patches: ["@./patches/controller/cluster.yaml"]
