"""Source models: telling their format, converting them and running them."""
