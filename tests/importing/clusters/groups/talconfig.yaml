clusterName: groups
talosVersion: ${TALOS_RELEASE:-v1.13.9}
kubernetesVersion: v1.35.4
endpoint: https://${ENDPOINT}:6443
domain: k8s.example.com
cniConfig:
  name: custom
  urls: [https://manifests.example.com/cni.yaml]
additionalApiServerCertSans: [api.example.com, both.example.com]
additionalMachineCertSans: [both.example.com]
inlineManifests:
  - {name: script, contents: "@./files/script.yaml", skipEnvsubst: true}
patches:
  - |-
    machine:
      sysctls: {vm.swappiness: "10"}
  - |-
    machine:
      env: {MODE: off, RELEASE: 1.10}
controlPlane:
  nodeLabels:
    secure: '{{ .MachineConfig.MachineInstall.InstallImage | contains "secureboot" }}'
  nodeAnnotations:
    installer: "{{ .MachineConfig.MachineInstall.InstallImage }}"
  nodeTaints: {example.com/quiet: "true:PreferNoSchedule"}
  ingressFirewall:
    defaultAction: block
    rules:
      - name: apis
        portSelector: {ports: [6443, 50000-50001], protocol: tcp}
        ingress: [{subnet: 0.0.0.0/0}]
      - name: nodes
        portSelector: {ports: [2379-2380, 10250], protocol: tcp}
        ingress: [{subnet: "${NET}.0/24", except: "${NET}.1/32"}]
  extraManifests: [files/logs.yaml]
worker:
  certSANs: [worker.example.com]
  nodeLabels: {tier: general}
  kernelModules: [{name: br_netfilter, parameters: [nf_conntrack_max=131072]}]
  machineFiles:
    - {path: /var/motd, op: create, permissions: 0o644, content: "@./files/motd.txt"}
  machineSpec: {mode: nocloud}
  schematic:
    customization:
      extraKernelArgs: [net.ifnames=0]
      systemExtensions:
        officialExtensions: [siderolabs/nut-client, siderolabs/qemu-guest-agent]
  extensionServices:
    - name: nut-client
      configFiles: [{content: "MONITOR ups 1 user pass slave", mountPath: /usr/local/etc/nut/upsmon.conf}]
      environment: [UPS=ups]
  patches:
    - |-
      machine:
        sysctls: {vm.swappiness: "60", vm.nr_hugepages: "1024"}
nodes:
  - hostname: cp1
    ipAddress: ${NET}.11
    controlPlane: true
    installDiskSelector: {size: ">= 100GB", type: ssd}
    schematic:
      customization:
        meta: [{key: 0x0c, value: "note"}]
  - &worker
    hostname: w1
    ipAddress: ${NET}.21
    installDisk: /dev/vda
    volumes:
      - {name: EPHEMERAL, provisioning: {maxSize: 50GiB}}
    userVolumes:
      - name: data
        provisioning: {diskSelector: {match: system_disk}, minSize: 10GiB}
        filesystem: {type: xfs}
  - <<: *worker
    hostname: w2
    ipAddress: ${NET}.22
    nodeLabels: {tier: special}
    certSANs: [w2.example.com]
  - hostname: pi
    ipAddress: ${NET}.23
    installDisk: /dev/mmcblk0
    machineSpec: {arch: arm64}
    nodeTaints: {example.com/slow: NoSchedule}
    machineDisks:
      - {device: /dev/sda, partitions: [{mountpoint: /var/mnt/usb}]}
    overrideMachineCertSANs: true
    certSANs: [pi.example.com]
    overridePatches: true
    patches:
      - |-
        machine:
          install: {disk: /dev/mmcblk1, wipe: true}
    schematic:
      overlay:
        name: rpi_generic
        image: siderolabs/sbc-raspberrypi
        options: {configTxtAppend: "dtoverlay=disable-bt\ndtoverlay=disable-wifi\n"}
