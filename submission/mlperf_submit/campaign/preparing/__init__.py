"""Gathers and checks all that a campaign needs before its first run."""
