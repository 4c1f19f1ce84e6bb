"""Fetches connected sellers' orders into the inbox by webhook, polling and backfill."""
