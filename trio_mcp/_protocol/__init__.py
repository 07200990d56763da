"""What MCP messages mean: structs, revisions, schemas and headers. Nothing here does I/O."""
