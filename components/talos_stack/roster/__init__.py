"""The resources that run the nodes. `lifecycle` decides what they do."""
