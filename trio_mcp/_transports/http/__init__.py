"""The clients of Streamable HTTP and HTTP+SSE. The built-in host shares their `sockets`."""
