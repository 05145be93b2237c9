"""The plan for all that runs above the nodes: releases, manifests and single objects.

`contents`, `changes` and `plan` are pure. `recorded` reads the state, and `observer` the cluster.
"""
