  talos-stack:site:
    provider: hetzner
    location: fsn1
    # loadBalancer: lb11 # for ingress, instead of a floating IP
  talos-stack:pools:
    control:
      role: controlplane
      plan: cpx32
      nodes: [cp1, cp2, cp3]
    workers:
      role: worker
      plan: cpx42
      count: 2
