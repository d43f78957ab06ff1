"""The hardware that a run is on: devices, hosts, launching and planning."""
