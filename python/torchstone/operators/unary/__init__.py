"""Elementary functions, roundings and predicates of one operand."""
