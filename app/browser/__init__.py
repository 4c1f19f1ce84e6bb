"""The browser check: Chromium follows the path of a customer from home page to pay button."""
