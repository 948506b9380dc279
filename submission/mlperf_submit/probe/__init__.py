"""Facts about the system and the model. What cannot be detected stays blank until declared."""
