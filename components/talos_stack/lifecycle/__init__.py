"""Day two: observe the cluster, plan, and only then act.

`state`, `observation`, `operations`, `refusals`, `gates` and `plan` are pure. `observer` reads from
the cluster, and `runner` carries a plan out.
"""
