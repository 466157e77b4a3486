"""What every layer shares: errors, ids, dtypes, layouts, arrays, and the format of results."""
