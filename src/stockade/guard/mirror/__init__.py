"""A sandbox's own copy of a git folder, kept in step with the host's. Only what has been checked goes to the host.

Each part (refs, config, index, other files) is a three-way merge of the host's side, the sandbox's side, and what both
last agreed on. A part only reads, and returns steps. `repository` runs the steps in an order that is safe to stop at
any point. `store` keeps the copy in the state folder, where all runs on that repository share it.
"""
