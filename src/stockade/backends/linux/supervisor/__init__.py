"""Runs outside the wall, and is trusted: builds the wall, and does what a confined process cannot."""
