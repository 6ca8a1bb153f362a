"""What every layer shares: errors, paths, folders, text and the debug log."""
