"""Git's own file formats and settings, read without git."""
