"""What Rowmill knows about model providers' APIs: requests, replies, errors and prices. This package does no I/O.

`dialect.py` is the interface, and `dialects.py` finds the module that implements it for a provider.
"""
