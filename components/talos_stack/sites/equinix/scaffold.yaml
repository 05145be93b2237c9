  talos-stack:site:
    provider: equinix-metal # closed on 2026-06-30, so this can only be rehearsed
    projectId: 00000000-0000-4000-8000-000000000000 # CHANGE: a project with BGP enabled
    metro: sv
  talos-stack:pools:
    control: # with no worker pool, these also run the workloads
      role: controlplane
      plan: c3.medium.x86
      nodes: [cp1, cp2, cp3]
