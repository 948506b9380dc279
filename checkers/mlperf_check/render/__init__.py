"""A report, or the rules themselves, in each form that people and programs read."""
