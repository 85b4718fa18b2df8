"""Stable-Baselines3's callbacks. Users import them from `handrail.sb3`."""
