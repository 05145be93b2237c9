"""The bodies of the commands that work on a stack which is up."""
