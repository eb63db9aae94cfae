# A second stage on the servers of values-prod.yaml. The namespace keeps the two apart, and with a key, logins and a
# database user of its own, it can neither read nor reach production's work.

namespace: acme/staging

image:
  repository: registry.example.com/acme/words
  tag: 1.1.0

settings:
  broker:
    url: tcps://solace.example.com:55443/acme
  store:
    # A schema of its own lets staging take a new release's migrations first.
    url: postgresql://fabric_staging@db.example.com/acme?schema=fabric_staging&sslmode=verify-full&sslrootcert=/etc/fabric/ca/store.pem
  blobs:
    url: s3://acme-fabric/blobs?region=eu-west-1
  retry:
    max_attempts: 2
  retention: 2d

secrets:
  key: {name: fabric-staging}
  workerPassword: {name: fabric-staging}
  directoryPassword: {name: fabric-staging}
  clientPassword: {name: fabric-staging}
  storePassword: {name: fabric-staging}
  blobsAccessKey: {name: fabric-staging}
  blobsSecretKey: {name: fabric-staging}
  adminUsername: {name: solace-admin}
  adminPassword: {name: solace-admin}

setup:
  admin:
    url: https://solace.example.com:1943

defaults:
  replicas: 1
  files:
    ca: {configMap: fabric-ca}

workers:
  words:
    apps: [app.py]
