"""The public functions, one for each command. Those that need no network do not import PyTorch."""
