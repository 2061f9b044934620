"""What operators can do. Each operation is one function, with its checks and its audit entry."""
