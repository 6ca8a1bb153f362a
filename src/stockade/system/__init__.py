"""System calls that the standard library lacks, and safe access to files that a sandbox may be writing."""
