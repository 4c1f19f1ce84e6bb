"""Storefront logic shared by the product, checkout and stock kinds."""
