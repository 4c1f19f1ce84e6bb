"""Product pictures: fetched in the background, stored as thumbnails and served by this app."""
