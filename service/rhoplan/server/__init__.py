"""Routes, admission, metrics and the page: the only code that knows of HTTP."""
