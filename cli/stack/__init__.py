"""Everything on one machine: the embedded servers and the three roles, as child processes."""
