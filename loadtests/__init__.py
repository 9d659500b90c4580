"""Run each from the top of a checkout, as `python -m loadtests.NAME`."""
