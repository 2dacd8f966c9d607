"""The gate, the bundle, its signature and its verification."""
