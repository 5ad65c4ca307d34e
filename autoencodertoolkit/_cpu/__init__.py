"""Every path that exists only for speed on a CPU. Without them the results are the same, and come later."""
