"""What a run wrote: the guard on files that run later outside, and the changes that wait for review."""
