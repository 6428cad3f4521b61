"""The public functions: they check options and wire the packages together.

Most packages are imported when they are used, so that a training job loads little but NumPy.
"""
