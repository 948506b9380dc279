"""`tune`: an Optuna study of one scenario's settings, and the change to the system file."""
