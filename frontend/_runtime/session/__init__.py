"""Conversations: a journal with a run for each turn, and what the graph holds between them."""
