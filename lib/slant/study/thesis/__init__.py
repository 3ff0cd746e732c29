"""The experiments of notebooks 01 to 04, after D'Souza's thesis on stereotype neurons and heads."""
