"""Bulk runs: `plan` cuts the input into tasks, workers execute them, and a sink takes the results.

`run.run_pipeline` is the entry point. A command is a handler, which turns a batch of documents into
an output in a worker, and a sink, which receives those outputs in input order in the parent.
"""
