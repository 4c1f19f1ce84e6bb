"""URL parameters of the RQ dashboard's routes, for the route-wide tests."""


def create_route_rows(merchant):
    return {
        "filename": "css/main.css",
        "instance_number": 1,  # the router redirects 0, its default, before any rule applies
        "job_id": "none",
        "order": "asc",
        "page": 1,
        "per_page": 8,
        "queue_name": "deliveries-account",
        "registry_name": "queued",
    }
