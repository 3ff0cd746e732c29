"""The experiments of notebooks 05 and 07, after Veloso and Schütze's GKnow."""
