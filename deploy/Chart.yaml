apiVersion: v2
name: weighpoint
description: One training job, with its workers and its parameter services
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.29.0-0" # sidecar containers
