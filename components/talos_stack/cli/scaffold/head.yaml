# yaml-language-server: $schema=stack.schema.json
# It can be rehearsed as it stands. For a real cluster, change the lines marked CHANGE.
config:
  talos-stack:cluster:
    talosVersion: v1.13.9
    kubernetesVersion: v1.35.4
    adminCidrs: [198.51.100.0/24] # CHANGE: where you run pulumi and kubectl from
