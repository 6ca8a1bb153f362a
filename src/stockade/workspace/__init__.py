"""A machine of its own for an agent, which hands back only commits. See docs/workspaces.md."""
