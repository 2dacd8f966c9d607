"""Runs steps: toolchains, executors and the cache."""
