"""Where an artifact runs: the emulator, a GDB server, a Linux board."""
