"""What the command line, the API, the console and the MCP server share: the operations, and two ways to them."""
