"""The foreach operators, which apply one operator to lists of tensors."""
