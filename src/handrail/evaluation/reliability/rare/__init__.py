"""Find failures that are too rare to meet, and estimate their rate."""
