"""Julia's random stream on the host: the generator's words, and the numbers that Julia makes of them."""
