"""Steps in Docker containers, and the images for them."""
