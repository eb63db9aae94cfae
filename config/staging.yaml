# A second stage on the servers of production.yaml. The namespace alone keeps the two apart.
# Give it a key and broker logins of its own, so that it can neither read nor reach production's work.

namespace: acme/staging
profile: production

broker:
  url: tcps://solace.example.com:55443/acme

admin:
  url: https://solace.example.com:1943

store:
  # A schema and a user of its own also let staging take a new release's migrations first.
  url: postgresql://fabric_staging@db.example.com/acme?sslmode=verify-full&schema=fabric_staging

blobs:
  url: s3://acme-fabric/blobs?region=eu-west-1

# Mistakes show sooner, and are kept for less long.
retry:
  max_attempts: 2
retention: 2d
