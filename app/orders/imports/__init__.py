"""Spreadsheet imports: uploads, the background job that saves their orders, and results."""
