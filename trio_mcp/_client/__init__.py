"""The client side: sessions, and groups of them."""
