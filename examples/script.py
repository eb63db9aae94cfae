"""No async anywhere: a plain handler, a blocking caller, and a refusal."""

import fabric

words = fabric.load_proto("words.proto")
app = fabric.App()


@app.processor
def count_distinct(doc: words.Document) -> words.Count:
    return words.Count(words=len(set(doc.text.split())))


if __name__ == "__main__":
    with fabric.connect_sync(app) as node:
        print(node.call(words.Document(text="to be or not to be")).words)
        try:
            node.call(words.Document(text=""))
        except fabric.InvalidEntity as error:
            print(error.violations[0])
