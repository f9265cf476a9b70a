"""The controller record, in a versioned format, and output folders that change all at once or not at all."""
