"""One sandbox from policy to clean-up, on any backend. The library and the command line both run through this."""
