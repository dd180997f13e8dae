"""How boxes are attacked and split."""
