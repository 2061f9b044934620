"""Sending a backfill's requests through a provider's batch API, at its discount.

`staging` puts a chunk's calls into batches, and `lifecycle` stores a batch's results and ends it. They work through
`batches` and `requests`, which own the tables `batches` and `batched`.
"""
