"""Run these with pytest. They use a real node, with nothing on disk."""

import asyncio

import pytest
from app import app, words

import fabric
import fabric.testing


async def count(text: str) -> int:
    async with fabric.testing.connect(app) as node:
        return (await node.call(words.Document(text=text))).words


def test_words_are_counted() -> None:
    assert asyncio.run(count("one two three")) == 3


def test_an_empty_document_is_refused() -> None:
    with pytest.raises(fabric.InvalidEntity, match="text"):
        asyncio.run(count(""))
