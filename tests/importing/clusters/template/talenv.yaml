---
# The versions are kept apart, for Renovate.
talosVersion: v1.12.6
kubernetesVersion: "v1.34.3" # not 1.35 yet
