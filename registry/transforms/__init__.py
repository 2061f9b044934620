"""The ways in which a pipeline that follows a table computes its target.

`transform.py` is the interface, each transform has a package, and `registered.py` lists them.
"""
