"""Shrinks a failing call, says what the failure depends on, and writes a script that shows it."""
