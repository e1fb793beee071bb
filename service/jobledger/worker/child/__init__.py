"""What runs inside a child process. It knows no store."""
