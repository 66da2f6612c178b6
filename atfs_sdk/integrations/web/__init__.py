"""The request handling that the web frameworks' adapters share."""
