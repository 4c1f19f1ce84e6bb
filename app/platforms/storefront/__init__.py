"""The interface and helpers for reading a public storefront, without credentials."""
