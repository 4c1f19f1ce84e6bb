"""The support console, the operator's pages, and account export and deletion."""
