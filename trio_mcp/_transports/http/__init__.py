"""Streamable HTTP and HTTP+SSE, on both sides."""
