"""Where a call goes. `backend.py` is the interface."""
