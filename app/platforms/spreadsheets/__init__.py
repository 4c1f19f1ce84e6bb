"""Parses order exports: files into sheets, sheets into typed rows, and rows into orders."""
