"""The reports of `explain`, `evaluate`, `audit` and `info`, for a terminal and as HTML pages."""
