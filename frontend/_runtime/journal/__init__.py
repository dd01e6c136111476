"""Programs with journals: to start or resume one, and to read one afterwards."""
