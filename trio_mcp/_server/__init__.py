"""The server side: typed Python functions, offered to clients of every revision."""
