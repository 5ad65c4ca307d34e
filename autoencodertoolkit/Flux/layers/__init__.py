"""Flux's layers, with their activations and initialisers."""
