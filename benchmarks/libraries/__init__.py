"""Documented bugs of real libraries, looked for by the simulator and by plain trio."""
