"""What talks to the engine: the base of components, dynamic resources, and the preflight."""
