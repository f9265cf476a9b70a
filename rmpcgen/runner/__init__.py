"""Compile the emitted files for any target, and run batches of calls on them."""
