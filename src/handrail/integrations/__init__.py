"""Sit in someone else's training loop, and write its run record without changing it."""
