# /// script
# dependencies = ["langchain-core>=1"]
# ///
"""LangChain tools are found as they are. Their package is installed on the first start."""

from langchain_core.tools import tool


@tool(parse_docstring=True)
def initials(name: str, separator: str = ".") -> str:
    """Abbreviate a name.

    Args:
        name: A person's full name.
        separator: What follows each letter.
    """
    return "".join(word[0].upper() + separator for word in name.split())
