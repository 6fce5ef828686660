"""The REST API, which translates between HTTP and the service layer."""
