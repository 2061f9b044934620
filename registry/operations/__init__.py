"""The operations that the command line, the API, the console and the MCP server offer.

Each operation is one function, with its checks and its audit entry. Its docstring is shown to users.
"""
