"""How good a forest is: reports on its predictions, and its description."""
