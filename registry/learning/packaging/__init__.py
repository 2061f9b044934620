"""Packages, with which a model runs outside Rowmill: in Python, or in a browser."""
