"""Runs jobs inside a Django project, and is a backend for its tasks.

See docs/how-to/use-with-django.md.
"""
