"""LEVEE: which layers of a fine-tuned model carry its change in bias?"""
