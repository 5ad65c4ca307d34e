"""Users' own code inside compiled programs, which behaves as if it ran on every call."""
