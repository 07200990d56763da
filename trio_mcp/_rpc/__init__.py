"""Exchanges: request matching, cancellation and timeouts, whatever carries them."""
