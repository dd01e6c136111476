"""Types of JSON values: what the compiler proves, and what is checked at the door."""
