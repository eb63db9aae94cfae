"""App, Node and Handle, assembled from the layers below."""
