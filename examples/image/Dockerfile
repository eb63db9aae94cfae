# From the root of the checkout:
#   docker build --tag fabric .
#   docker build --tag words examples/image
FROM fabric

# For libraries of your own:
#   USER root
#   RUN pip install --no-cache-dir pillow
#   USER 10001:10001

COPY app.py words.proto ./
CMD ["run", "app.py"]
