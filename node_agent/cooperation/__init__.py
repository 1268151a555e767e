"""Ways to cooperate, built on exchange with neighbours: mixing, a token ring and a tree."""
