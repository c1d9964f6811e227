"""Write a tool, call it and remove it, as an agent would. It runs only in the sandbox."""

import asyncio

from toolscore import Gateway

SOURCE = """
from toolscore import tool

@tool
def is_palindrome(text: str) -> bool:
    '''Whether a text reads the same backwards.'''
    letters = [each for each in text.lower() if each.isalpha()]
    return letters == letters[::-1]
"""


async def main() -> None:
    async with Gateway({"mcpServers": {"registry": {"builtin": "registry"}}}) as gateway:
        for name, arguments in [
            ("registry_create", {"name": "words", "source": SOURCE}),
            ("words_is_palindrome", {"text": "Never odd or even"}),
            ("registry_remove", {"name": "words"}),
        ]:
            print((await gateway.call(name, arguments))["content"][0]["text"])


asyncio.run(main())
