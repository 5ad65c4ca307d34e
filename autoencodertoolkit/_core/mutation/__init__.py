"""Models that change in place, and where they keep their arrays."""
