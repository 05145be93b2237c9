"""What people read about a stack before it is applied."""
