"""`rota plan`: the cadence rules in simulated time, on events that only the simulator knows."""
