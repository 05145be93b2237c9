"""Machines that the user's program makes, with any provider."""
