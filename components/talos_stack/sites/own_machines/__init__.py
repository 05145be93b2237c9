"""The user's own machines."""
