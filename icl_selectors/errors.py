"""The one exception that users are meant to read."""


class SelectorError(ValueError):
    """Bad input or a broken set-up. The command line prints it as one line, with no traceback."""
