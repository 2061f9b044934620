"""The table of operations, and the two ways to call them: directly, or through the HTTP API.

The command line, the API, the console and the MCP server all use this package. It imports operations and the parser of
declarations inside functions, so that commands start quickly.
"""
