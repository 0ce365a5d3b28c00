"""Labels a heart of any anatomy with a coarse network that sees all of it, and no atlas."""
