"""What Stockade knows of the user's tools: where they are installed, their settings, and where they write."""
