"""A machine of its own for an agent, which hands back only commits. See docs/workspaces.md.

An import inside a function is for start-up time, or of a library that may not be installed.
"""
