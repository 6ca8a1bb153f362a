"""Running commands: the library, the choice of tier, `doctor` and `verify`."""
