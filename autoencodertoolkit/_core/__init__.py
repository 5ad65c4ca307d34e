"""Mutation, compilation and randomness: the only impure code in the package.

Everything above this layer is mathematics on arrays. `docs/architecture.md` explains the parts.
"""
