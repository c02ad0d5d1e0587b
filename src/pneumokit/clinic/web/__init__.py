"""The web server and its viewer."""
