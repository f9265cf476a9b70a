"""The two ways in which a command ends badly. Each message names the cause and the remedy."""


class RmpcgenError(Exception):
    """Base of the errors that the command line prints without a traceback."""

    exit_code = 2


class InputError(RmpcgenError):
    """Bad input or a missing tool."""


class CheckError(RmpcgenError):
    """A check failed."""

    exit_code = 1
