"""Bytes to messages and back. Nothing here does I/O."""
