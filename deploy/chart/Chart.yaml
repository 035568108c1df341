apiVersion: v2
name: stockman
description: Stockman's manager, with this cluster as its store
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.33.0-0"
