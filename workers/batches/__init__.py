"""A worker's part in batches.

`router` sets a chunk's requests aside for a batch. `poller` sends the batch through `client` and collects it, and
`results` stores its answers. The rows then find those answers as they would find any other stored answer.
"""
