"""What an operator and a call are, how a family declares them, and the ways to vary any call."""
