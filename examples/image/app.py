"""The app that the Compose file and the chart's two stages run."""

import fabric

words = fabric.load_proto("words.proto")
app = fabric.App()


@app.processor(concurrency=16)
async def count_words(doc: words.Document) -> words.Count:
    return words.Count(words=len(doc.text.split()))
