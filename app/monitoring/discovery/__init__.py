"""Store setup from one URL: a job inspects the storefront, and kinds propose monitors."""
