"""Infrastructure shared by all features: settings, database, outbound HTTP and queues."""
