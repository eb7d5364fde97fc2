"""Makes tool calls with the Python SDK's client, and prints the results as JSON.

    python client.py CALLS SERVER [ARG...]

CALLS is a JSON array of objects with the keys Tool and Arguments.
"""

import asyncio
import json
import os
import sys

from mcp import Client, StdioServerParameters


async def main(calls: str, command: str, *args: str) -> None:
    results = []
    async with Client(StdioServerParameters(command=command, args=list(args), env=dict(os.environ))) as client:
        offered = {tool.name for tool in (await client.list_tools()).tools}
        for call in json.loads(calls):
            assert call["Tool"] in offered, call
            result = await client.call_tool(call["Tool"], call["Arguments"])
            results.append({"Text": "\n".join(block.text for block in result.content), "Refused": result.is_error})
    json.dump(results, sys.stdout)


asyncio.run(main(*sys.argv[1:]))
