"""A worker's part in batches.

`calls/batch_router.py` sets a chunk's requests aside for a batch. `poller` sends the batch through `client` and
collects it, and `results` stores its answers. The rows then find those answers as they would find any stored answer.
"""
