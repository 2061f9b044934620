"""Downloading datasets from Kaggle and the Hugging Face hub, through those services' own client libraries.

The clients change the environment, have calls without a timeout and cannot be interrupted, so use them only in a
subprocess, as `handler.py` does.
"""
