"""Take plans through the stages, the gate and publishing."""
