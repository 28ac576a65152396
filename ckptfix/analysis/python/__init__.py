"""An abstract interpreter for Python.

Plain values are Python's own, and a script's classes are real classes, so inheritance, properties
and operators need no imitation. A script's functions are trees that this package walks. Nothing
that has an effect outside the interpreter is ever handed to a script.
"""
