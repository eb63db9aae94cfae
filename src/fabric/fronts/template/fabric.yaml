# Every setting is optional, and a variable such as FABRIC_RETENTION beats this file.

# Processes that share a state folder are one mesh. Without this line, that is all in one git repository.
state_dir: .fabric

# How long an entity is kept after its ending.
retention: 7d

retry:
  max_attempts: 5 # failures before a dead letter
  backoff: 1s # the first wait, which then doubles
