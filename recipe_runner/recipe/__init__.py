"""Recipes and target descriptions: schema, loading, units and located errors."""
