"""The Kubernetes API, Helm's records in it, and the storage add-ons' objects."""
