"""Any server, on any transport and of either era, offered as a `Server`."""

from .server import open_bridge

__all__ = ["open_bridge"]
