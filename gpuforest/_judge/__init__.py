"""How good a forest is: reports on its predictions, its description, and sweeps over its parameters."""
