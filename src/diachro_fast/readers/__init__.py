"""From paths to documents: one module a format, and nothing about models."""
