"""Linux CPUs, through LiteRT."""
