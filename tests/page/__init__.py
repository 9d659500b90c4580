"""A package, so that its tests share one server and one browser, which stop before the next folder's tests."""
