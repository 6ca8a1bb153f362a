"""Carrying a review's commits to the user's repository."""
