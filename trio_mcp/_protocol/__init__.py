"""What MCP messages mean: structs, revisions and mirrored headers. Nothing here does I/O."""
