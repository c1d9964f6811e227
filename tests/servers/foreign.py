"""LangChain's and smolagents' tools, in each way that people write them."""

from typing import Annotated

import smolagents
from langchain_core.tools import BaseTool, BaseToolkit, InjectedToolArg, StructuredTool, Tool, ToolException, tool
from PIL import Image
from pydantic import BaseModel, Field, field_validator

from toolscore import from_langchain


@tool
def greet(name: str, times: Annotated[int, "How often."] = 1, user: Annotated[str, InjectedToolArg] = "nobody") -> str:
    """Greet somebody.

    Args:
        name: Whom to greet.
    """
    if name == "Mallory":
        raise ToolException("Not her.")
    return f"Hello, {name}! " * times + user


class Place(BaseModel):
    city: str = Field(description="Its English name.")

    @field_validator("city")
    @classmethod
    def is_capitalised(cls, city):
        if not city.istitle():
            raise ValueError("write it with a capital")
        return city


class Trip(BaseModel):
    stops: list[Place] = Field(description="In order.")


async def _plan(stops):
    return {"route": [each.city for each in stops]}


class Shout(BaseTool):
    name: str = "shout"
    description: str = "Say it louder."

    def _run(self, words: str) -> str:
        return words.upper()


class Kit(BaseToolkit):
    def get_tools(self):
        return [Tool("reverse", lambda text: text[::-1], "Reverse a text.")]


kit = Kit()
also_greet = from_langchain(greet)
listed = [greet, from_langchain(StructuredTool.from_function(None, _plan, "plan", "Plan a trip.", args_schema=Trip))]


@smolagents.tool
def scale(value: float, factor: int = 2) -> float:
    """Multiply a number.

    Args:
        value: The number.
        factor: By how much.
    """
    return value * factor


class Swatch(smolagents.Tool):
    name, description, output_type = "swatch", "Paint a colour.", "image"
    inputs = {"colour": {"type": "string", "description": "Its name."}}  # noqa: RUF012

    def forward(self, colour):
        return Image.new("RGB", (1, 1), colour)


class Caption(smolagents.Tool):
    name, description, output_type = "caption", "Describe a picture.", "string"
    inputs = {"picture": {"type": "image", "description": "Any."}}  # noqa: RUF012

    def forward(self, picture):
        return "A picture."
