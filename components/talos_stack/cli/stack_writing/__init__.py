"""What the importers share: from nodes with settings and patches to a stack file."""
