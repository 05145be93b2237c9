  talos-stack:site:
    provider: program # __main__.py makes the machines, with any provider
    subnet: 192.168.$number.0/24 # CHANGE, with every address below
    apiAddress: 192.168.$number.10 # a free address, for life
    loadBalancerRange: 192.168.$number.240-192.168.$number.249 # free addresses for services
  talos-stack:pools:
    control: # with no worker pool, these also run the workloads
      role: controlplane
      nodes: [cp1, cp2, cp3]
      disks:
        install: /dev/sda # CHANGE: this disk is wiped
