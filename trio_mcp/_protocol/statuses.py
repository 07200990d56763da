"""What an HTTP status says about asking again."""

CREDENTIALS_REFUSED = (401, 403, 407)
"""By the server or a proxy: the same credentials will be refused again, whatever the request."""


def is_outage(status: int) -> bool:
    """The fault is on the server's side, and may pass."""
    return status >= 500 or status in (408, 429)
