import pytest

from trio_mcp import Server, ToolRegistry, open_mcp_group, open_mcp_session
from trio_mcp.llm import OpenAIChatTools, run_tool_loop


async def test_a_missing_wrapper_is_named():
    with pytest.raises(TypeError, match="open session or group"):
        ToolRegistry(Server("shop"))
    with pytest.raises(TypeError, match="load_config"):
        async with open_mcp_group("mcp.json"):
            pass
    async with open_mcp_session(Server("shop")) as session:
        with pytest.raises(TypeError, match="ToolRegistry"):
            OpenAIChatTools(session)
        with pytest.raises(TypeError, match="adapter"):
            await run_tool_loop(ToolRegistry(session), print, [])


async def test_ask_may_be_sync():
    reply = {"choices": [{"message": {"role": "assistant", "content": "Hello"}, "finish_reason": "stop"}]}
    async with open_mcp_session(Server("shop")) as session:
        outcome = await run_tool_loop(OpenAIChatTools(ToolRegistry(session)), lambda *_: reply, [])
    assert outcome.text == "Hello"
