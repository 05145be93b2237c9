"""One module for each DNS provider, and the resources that hold the cluster's records."""
