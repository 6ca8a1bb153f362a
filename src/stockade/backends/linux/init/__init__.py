"""Runs inside the wall, and is not trusted once it has confined itself: starts commands and reaps them."""
