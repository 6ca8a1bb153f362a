"""A run's private HOME: what is copied in, the logins that projects share, and what a run leaves there."""
