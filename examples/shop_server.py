"""A small stdio server. `quickstart.py` starts it."""

from dataclasses import dataclass

from trio_mcp import Server, ToolError

server = Server("shop")
PRICES = {"tea": 3.5, "cake": 4.25}


@dataclass
class Quote:
    item: str
    total: float


@server.tool
async def list_items() -> list[str]:
    """List what the shop sells."""
    return list(PRICES)


@server.tool
async def quote(item: str, quantity: int = 1) -> Quote:
    """Price an order.

    Args:
        item: One of the shop's items.
        quantity: How many.
    """
    if item not in PRICES:
        raise ToolError(f"The shop has no {item}.")
    return Quote(item, PRICES[item] * quantity)


if __name__ == "__main__":
    server.run()
