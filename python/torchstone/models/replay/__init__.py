"""Turns a recorded call into a call with operands and a reference, at its real size."""
