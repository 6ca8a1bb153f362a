"""The public library. `stockade/__init__.py` exports its names."""
