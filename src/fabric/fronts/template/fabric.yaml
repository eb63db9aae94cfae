# Every setting is optional, and a variable such as FABRIC_RETENTION beats this file.

# How long an entity is kept after its ending.
retention: 7d

retry:
  max_attempts: 5 # failures before a dead letter
  backoff: 1s # the first wait, which then doubles
