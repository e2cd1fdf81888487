"""Credentials, requests, list-and-watch mirrors, slim objects and selectors. Knows nothing of drains."""
