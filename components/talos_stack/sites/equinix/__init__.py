"""Equinix Metal: reserved addresses, servers booted by iPXE, and BGP."""
