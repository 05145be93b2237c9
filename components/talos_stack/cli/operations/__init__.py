"""The implementation of the commands that work on a running stack."""
