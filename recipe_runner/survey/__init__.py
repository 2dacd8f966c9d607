"""What `inspect` and `init` find out about a model, without building it."""
