"""Accuracy, linear regions, the cross-check and simulation. All of it is measured on the compiled code."""
