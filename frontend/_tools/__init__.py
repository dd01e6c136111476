"""Ways to study a program or a journal."""
