"""Train a policy on from where it goes wrong."""
