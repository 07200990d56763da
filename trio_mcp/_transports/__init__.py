"""Ways to carry exchanges. They know nothing of the session or of `Server`."""
