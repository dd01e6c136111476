"""Tests that a user of each library might write. A module imports only its own library."""
