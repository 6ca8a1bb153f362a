"""What a policy means on every backend: the rights on each path, the environment, and why something is allowed."""
