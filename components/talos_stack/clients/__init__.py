"""Talos, Kubernetes and the Pulumi CLI. Each client maps its errors to types, once."""
