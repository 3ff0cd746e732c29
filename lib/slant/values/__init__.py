"""Plain values, which hold no model and no tokenizer."""
