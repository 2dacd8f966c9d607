"""Steps on a Dask cluster, whose machines need share no disk with the controller."""
