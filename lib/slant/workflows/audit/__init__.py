"""`slant audit`: one model and one set of sentences, measured, located and tested."""
