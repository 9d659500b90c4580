"""Examples, to be run from the top of a checkout: python -m examples.fly"""
