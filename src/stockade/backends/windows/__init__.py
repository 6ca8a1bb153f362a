"""The Windows backend. `wall`, `plan`, `environment`, `commandline` and `messages` are pure, and load anywhere."""
