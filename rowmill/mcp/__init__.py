"""The MCP server, which offers operations as tools to an assistant."""
