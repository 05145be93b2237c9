"""The checks that the built-in add-ons bring to `talos-stack verify`."""
