"""Data set readers, preprocessing, tasks and their metrics."""
