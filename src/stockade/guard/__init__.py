"""Keeps a run from planting what runs outside later, and from reading the project's secrets."""
