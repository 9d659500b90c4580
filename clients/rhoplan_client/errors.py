"""Everything that rhoplan raises on purpose."""


class RhoplanError(Exception):
    """A failure whose message is written for the user. Commands print it without a traceback."""
