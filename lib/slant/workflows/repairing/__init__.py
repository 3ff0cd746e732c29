"""`slant repair`'s recipes, and the evidence on what they make."""
