"""Test an environment before any training."""
