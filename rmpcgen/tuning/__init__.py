"""Tune a proposer on the closed-loop cost of the real job. None of this is trusted: the guard checks each move."""
