apiVersion: v2
name: fabric
description: One stage of a fabric mesh, on a broker, a database and a bucket that you already have.
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.27.0-0"
