"""The fleet protocol: what the bridge and a renderer say to each other."""
