"""The run store, and what a campaign keeps in it."""
