"""Other ways to do the same work. Each one runs in processes of its own and imports nothing of Rowmill."""
