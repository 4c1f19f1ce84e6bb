"""Services that configure alerts, for pages and the API alike."""
