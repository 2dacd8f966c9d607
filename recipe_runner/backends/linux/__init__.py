"""What the back ends of Linux boards have in common."""
