"""The one exception that commands report as a single line instead of a traceback."""


class InputError(ValueError):
    """A file, setting or model that the user can put right. The message says how."""
