"""Programs, served to other processes."""
