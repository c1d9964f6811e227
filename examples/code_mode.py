"""One cell makes a hundred tool calls, and the model reads one line."""

import asyncio
from pathlib import Path

from toolscore import Gateway

CELL = """
powers = [tools.everyday.calculate(expression=f"{n} ** 3") for n in range(100)]
print(sum(power for power in powers if power % 2))
"""


async def main() -> None:
    servers = {"code": {"builtin": "code"}, "everyday": {"python": str(Path(__file__).with_name("everyday.py"))}}
    async with Gateway({"mcpServers": servers, "sandbox": {"network": "none"}}) as gateway:
        print((await gateway.call("code_run", {"code": CELL}))["content"][0]["text"])


asyncio.run(main())
