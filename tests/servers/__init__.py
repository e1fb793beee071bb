"""Throwaway real servers for the tests, and the programs that they need."""
