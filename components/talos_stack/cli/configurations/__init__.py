"""Turning whole node configurations into a stack file that describes the same cluster."""
