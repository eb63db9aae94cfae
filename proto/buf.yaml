version: v2
deps:
  - buf.build/bufbuild/protovalidate
lint:
  use:
    - STANDARD
