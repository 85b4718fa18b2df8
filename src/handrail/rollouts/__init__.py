"""Play a policy in an environment."""
