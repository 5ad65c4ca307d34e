"""From a function on models to a cached program, and from its outputs back to the models."""
