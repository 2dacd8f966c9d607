"""The far side of a step: what runs in a toolchain, on the host or in a container."""
