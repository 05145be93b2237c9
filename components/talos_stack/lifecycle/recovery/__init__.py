"""A restore from a snapshot of etcd: its record, its plan, and its steps."""
