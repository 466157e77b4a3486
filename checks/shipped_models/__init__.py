"""Records the shipped models from their configurations. Nothing is downloaded."""
