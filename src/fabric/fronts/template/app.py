"""`python app.py` makes one call. `fabric run app.py` serves until it is stopped."""

import asyncio

import fabric

words = fabric.load_proto("words.proto")
app = fabric.App()


@app.processor(concurrency=16)
async def count_words(doc: words.Document) -> words.Count:
    return words.Count(words=len(doc.text.split()))


async def main() -> None:
    async with fabric.connect(app) as node:
        count = await node.call(words.Document(text="typed work, done once"))
        print(f"{count.words} words")


if __name__ == "__main__":
    asyncio.run(main())
