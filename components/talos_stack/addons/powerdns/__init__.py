"""PowerDNS in the cluster, on one SQLite volume."""
