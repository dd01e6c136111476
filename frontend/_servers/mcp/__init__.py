"""An MCP server whose tools are programs."""
