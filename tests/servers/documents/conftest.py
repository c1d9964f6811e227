"""Reading a document through `files_read`."""

import re

import pytest


@pytest.fixture
def read(agent):
    """Save a document, and return its lines that are not empty, without their numbers."""

    def read(name, content, **options):
        text = agent.text("files_read", path=agent.put(name, content), **options)
        return list(filter(None, (re.sub(r"^\d+\t", "", line) for line in text.split("\n"))))

    return read
