"""Explanations: a model's own score for a text, attributed to the text's words, names and dates."""
