"""Downloads of orders: CSV, xlsx and the monthly closing. Large ones are built by a worker."""
