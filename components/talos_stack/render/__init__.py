"""From settings to each node's configuration, each release's values and each object."""
