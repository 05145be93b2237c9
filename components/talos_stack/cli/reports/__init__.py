"""Reports that people read before a stack is applied."""
