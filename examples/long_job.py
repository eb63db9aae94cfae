"""Progress, a retry, and an id that makes the job safe to submit again. Run it twice: the second is free."""

import asyncio
from collections.abc import AsyncIterator

import fabric

words = fabric.load_proto("words.proto")
app = fabric.App()


@app.lifespan
async def stop_words() -> AsyncIterator[set[str]]:
    yield {"a", "the"}


@app.processor(max_attempts=3)
async def count_keywords(doc: words.Document, ctx: fabric.Context) -> words.Count:
    if ctx.attempt == 1:
        raise ConnectionError("A first attempt can fail.")
    lines, total = doc.text.splitlines(), 0
    for number, line in enumerate(lines, 1):
        total += sum(word not in ctx.state for word in line.split())
        await ctx.progress(f"line {number}", fraction=number / len(lines))
    return words.Count(words=total)


async def main() -> None:
    async with fabric.connect(app) as node:
        document = words.Document(text="the quick fox\njumps over a dog")
        handle = await node.submit(document, id="report-7", deadline=60)
        print("joined an earlier run" if handle.joined else "submitted")
        async for event in handle.events():
            print(f"attempt {event.attempt}: {event.text}, {event.fraction:.0%}")
        print((await handle.result()).words, "keywords")


if __name__ == "__main__":
    asyncio.run(main())
