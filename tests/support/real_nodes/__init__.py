"""The lab with real kubelets. Its nodes are sets of namespaces, and need no virtual machine."""
