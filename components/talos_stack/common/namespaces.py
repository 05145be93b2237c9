"""The namespaces that both the add-ons and the roster know."""

SYSTEM = "kube-system"
LONGHORN_NAMESPACE = "longhorn-system"
CEPH_NAMESPACE = "rook-ceph"
