  talos-stack:site:
    provider: own-machines # booted from a Talos image, and waiting in maintenance mode
    subnet: 192.168.$number.0/24 # CHANGE, with every address below
    gateway: 192.168.$number.1
    apiAddress: 192.168.$number.10 # a free address, for life
    loadBalancerRange: 192.168.$number.240-192.168.$number.249 # free addresses for services
    # To route that range instead, move it out of the subnet and name your router:
    # bgp: {localAsn: 65000, peers: [{address: 192.168.$number.1, asn: 65001}]}
  talos-stack:pools:
    control: # with no worker pool, these also run the workloads
      role: controlplane
      nodes: # add `bootAddress` where a machine answers elsewhere until it is configured
        - {name: cp1, address: 192.168.$number.11}
        - {name: cp2, address: 192.168.$number.12}
        - {name: cp3, address: 192.168.$number.13}
      disks:
        install: /dev/sda # CHANGE: this disk is wiped
