machine:
  nodeLabels:
    node.kubernetes.io/exclude-from-external-load-balancers:
      $$patch: delete
cluster:
  allowSchedulingOnControlPlanes: true
  apiServer:
    admissionControl:
      $$patch: delete
  etcd:
    advertisedSubnets: [192.0.2.0/24]
