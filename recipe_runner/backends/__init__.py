"""All that is specific to one family of targets."""
