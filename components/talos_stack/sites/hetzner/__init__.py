"""Hetzner Cloud: servers in a private network behind a firewall, and floating IPs."""
