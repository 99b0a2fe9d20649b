"""The error that is meant for people."""


class InputError(Exception):
    """Something the user gave us cannot be used.

    The message names the file, series or field, the cause, and what to do. The command line prints
    it without a traceback.
    """
