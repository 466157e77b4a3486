"""A simulated device that lacks capabilities, and the proof that subcases need only those they declare."""
