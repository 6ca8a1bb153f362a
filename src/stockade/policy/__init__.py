"""The policy: its model, its TOML form and the profiles."""
