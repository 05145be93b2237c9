# What the Image Factory offers, by the first supported Talos release that has it.
# The newest release of each series that these lists were checked against.
checked: [v1.12.11, v1.13.9]
extensions:
  v1.12.0: >-
    amazon-ena amd-ucode amdgpu binfmt-misc bird2 bnx2-bnx2x btrfs chelsio-drivers chelsio-firmware
    cloudflared crun ctr drbd dvb-cx23885 dvb-m88ds3103 ecr-credential-provider fuse3 gasket-driver
    glibc gvisor gvisor-debug hailort hello-world-service i915 intel-ice-firmware intel-ucode
    iscsi-tools kata-containers lldpd mdadm mei mellanox-mstflint metal-agent multipath-tools nebula
    netbird newt nfs-utils nfsd nfsrahead nonfree-kmod-nvidia-lts nonfree-kmod-nvidia-production
    nut-client nvidia-container-toolkit-lts nvidia-container-toolkit-production
    nvidia-fabricmanager-lts nvidia-fabricmanager-production nvidia-gdrdrv-device
    nvidia-open-gpu-kernel-modules-lts nvidia-open-gpu-kernel-modules-production nvme-cli panfrost
    qemu-guest-agent qlogic-firmware realtek-firmware revpi-firmware soci-snapshotter spin
    stargz-snapshotter tailscale tenstorrent thunderbolt trident-iscsi-tools uinput
    usb-audio-drivers usb-modem-drivers util-linux-tools v4l-uvc-drivers vc4 vmtoolsd-guest-agent
    wasmedge xdma-driver xe xen-guest-agent youki zerotier zfs
  v1.12.2: >-
    gpio-pinctrl
  v1.13.0: >-
    intel-npu joydev px-fuse rockchip-rknn uhid
  v1.14.0: >-
    harbor-credential-provider hyperv-guest-agent kata-containers-snp
overlays:
  siderolabs/sbc-allwinner:
    v1.12.0: >-
      bananapi_m64 libretech_all_h3_cc_h5 pine64
  siderolabs/sbc-jetson:
    v1.12.0: >-
      jetson_nano
  siderolabs/sbc-raspberrypi:
    v1.12.0: >-
      revpi_generic rpi_generic
    v1.12.3: >-
      rpi_5
  siderolabs/sbc-rockchip:
    v1.12.0: >-
      helios64 nanopi-r4s nanopi-r5s odroid-m1 orangepi-5 orangepi-5-max orangepi-5-plus
      orangepi-r1-plus-lts radxa-zero-3e rock3b rock4cplus rock4se rock5a rock5b rock5t rock64
      rockpi4 rockpi4c rockpro64 turingrk1
    v1.12.3: >-
      friendlyelec-cm3588-nas rock5b-plus
