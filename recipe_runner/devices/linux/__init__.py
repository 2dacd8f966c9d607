"""Linux boards: what a payload tells them, and measuring on them."""
