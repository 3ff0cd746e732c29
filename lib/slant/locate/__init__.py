"""Methods that look for where a model keeps something. They know nothing of any benchmark."""
